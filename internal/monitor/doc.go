// Package monitor runs the parts of the daemon as one: it starts them in order, and
// stops them in reverse. Which parts there are, and how they are wired, is left to its caller.
package monitor
