// Package printable makes text that others chose, such as handles, paths and
// process names, safe to show on a terminal.
package printable
