// Package filesystem is a FUSE daemon for tests: a loopback onto a backing
// directory that counts its requests and fails on demand.
//
// [Serve] is the daemon, run as "testbed fuse". [Start] starts one as a child,
// and a [Daemon] steers it from any process.
package filesystem
