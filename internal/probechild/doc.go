// Package probechild makes every call that can reach a server, in another process.
//
// A thread stuck in a hung mount may be impossible to kill, and keeps its whole
// process alive with every lock, listener and log stream that it has. So probes, lookups
// inside a volume, and the last close of a replaced mount run in a child that has none of those.
// The child is this same program, started with an argument that this package acts on when it is initialised.
package probechild
