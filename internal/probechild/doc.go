// Package probechild does the monitor's waiting in other processes.
//
// A thread stuck in a hung mount may be impossible to kill, and keeps its whole
// process alive with every lock, listener and log stream that it has. So probes,
// and the last close of a hung mount, run in children that have none of those.
// Each child is this same program, started with an argument that this package acts on when it is initialised.
package probechild
