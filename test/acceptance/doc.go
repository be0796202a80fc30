// Package acceptance tests Spillway through its front door, on a real broker.
// Most tests run once for each subscriber: Watermill's and Spillway's, on watermill-amqp v2. A smoke set also runs on v3.
package acceptance
