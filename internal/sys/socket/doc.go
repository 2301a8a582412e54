// Package socket listens on unix paths that other processes depend on, and reads their addresses.
//
// A socket appears at its path in one step, already listening and with its
// final owner and mode. It never displaces a live socket or a file, and never
// removes a successor's. A stand-in is a socket at a path that belongs to another
// program, which may take it back at any time. What is served is left to the caller.
package socket
