// Package statefile keeps small versioned files and locks in the state directory,
// and makes them again if that is removed. What they hold is left to its callers.
package statefile
