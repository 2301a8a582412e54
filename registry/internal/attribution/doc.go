// Package attribution says which mounts in a pod's containers are copies of which of its volumes.
//
// The kernel does not record where a bind came from, and many FUSE filesystems give all
// their mounts one type and source. So evidence is ranked, and a tie is never guessed at.
package attribution
