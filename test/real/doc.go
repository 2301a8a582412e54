// Package real tests the real binary on the filesystems that users run, under
// the applications that they run: s3fs, rclone, sshfs, the kernel's CIFS, btrfs
// and xfs, with nginx and SQLite in containers. Servers listen on loopback in a
// network namespace of the tests' own, and package oracle checks each outcome.
// Busy readers check that a held FUSE connection hides its daemon's death.
//
// "make test-real" runs it, the CIFS tests in the guest of test/guest.
package real
