// Package control is the socket over which commands talk to running monitors.
//
// Monitors share a state directory, so each has a socket of its own there, and a
// command asks them all. Only the monitor's user can connect. What is said to the
// person at the terminal is left to package terminal.
package control
