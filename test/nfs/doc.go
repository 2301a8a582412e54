// Package nfs tests the real binary on the kernel's NFS client and server, in
// the guest of test/guest. "make test-nfs" runs it.
package nfs
