// Package child is the process that holds FUSE connections, and the monitor's handle on it.
//
// It is this same program, started with an argument that this package acts on when it is initialised.
// It ends with the monitor, and its end lets go of everything. It keeps its own limits, so that no application
// waits longer for a monitor that is stuck. What to hold is left to package hold.
package child
