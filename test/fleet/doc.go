// Package fleet tests replicas and their operator together, on a real broker and on both subscribers.
package fleet
