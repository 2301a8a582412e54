// Package driver is a CSI driver for tests. It mounts real filesystems, and is
// well behaved until it is given a [Fault].
//
// [Serve] is the driver, run as "testbed driver". [Control] steers it from
// another process, and "testbed ctl" from a shell.
package driver
