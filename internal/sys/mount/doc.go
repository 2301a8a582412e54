// Package mount holds the mount table and the mount system calls.
//
// Nothing here asks a filesystem's server anything, so nothing waits for a hung
// one, unless its comment says so. Deciding what to mount is left to others.
package mount
