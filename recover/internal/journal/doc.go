// Package journal holds what a successor needs to finish or undo a repair of one volume.
//
// It is written before each step that it speaks of, under the driver's lock. Taking the
// steps, and making them good after a crash, is left to packages remount and rebind.
package journal
