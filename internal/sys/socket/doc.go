// Package socket listens on unix paths that other processes depend on, and reads their addresses.
//
// A socket appears at its path in one step, already listening and with its
// final owner and mode. It never displaces a live socket or a file, and never
// removes a successor's. What is served on it is left to the caller.
package socket
