// Package nfs tests the real binary on the kernel's NFS client and server, in
// the guest that nfs-vm boots. "make test-nfs" runs it.
package nfs
