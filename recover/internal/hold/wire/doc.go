// Package wire reads the kernel's FUSE requests and writes the answers, with go-fuse's types.
//
// A request is input from outside: every length and name in it is checked here.
// What to answer is left to package server.
package wire
