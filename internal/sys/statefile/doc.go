// Package statefile keeps small versioned files and locks in the state
// directory. What they hold is left to its callers.
package statefile
