// Package proc reads processes from /proc: which are containers of which pod,
// which serve FUSE, and which still use a mount. It needs no runtime's socket,
// and changes nothing.
//
// Processes end at any moment, so one that cannot be read counts as gone.
package proc
