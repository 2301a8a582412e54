// Package caller makes system calls with another process's identity.
//
// Whose identity a request gets is left to package server.
package caller
