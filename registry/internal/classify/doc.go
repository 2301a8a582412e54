// Package classify turns what a check has observed into conditions: first that of
// each path and bind, then that of the volume.
//
// Its functions read no clock, file or mount. They write only to the paths that they are given.
package classify
