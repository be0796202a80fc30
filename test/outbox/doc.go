// Package outbox tests the outbox on real databases and a real broker.
package outbox
