// Package nodecondition keeps a condition on the monitor's Node, which says whether
// a driver or a server fails as a whole there. Acting on it is left to others.
package nodecondition
