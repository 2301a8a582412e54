// Package control is how the test bed's processes are started and steered: a
// line that says "ready", and net/rpc over a Unix socket.
package control
