// Package queue runs one of client-go's work queues, with a backoff for each key.
// What the keys stand for is left to the caller.
package queue
