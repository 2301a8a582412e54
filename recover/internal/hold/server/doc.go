// Package server answers the connection of a dead FUSE daemon. It keeps requests waiting
// until the volume has been mounted again, and then answers them from the new mount.
//
// The daemon's numbers for its files mean nothing to its successor, so each is turned into a
// path, from what the kernel remembers. Whatever cannot be shown to be unchanged gets an error.
//
// The kernel itself keeps each caller within its own mount's directory and flags. This package
// adds the caller's identity, and follows no link. When to wait and when to let go is left to package hold.
package server
