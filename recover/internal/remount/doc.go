// Package remount mounts a volume's staging and target paths again on the host, through its driver.
//
// It verifies each OK, leaves no path unmounted, and stacks nothing. It also puts right what a
// crash or a late mount has left. Which paths to mount, and from which server, is decided by its caller.
package remount
