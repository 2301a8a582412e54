// Package watcher says "look now", and probes one mount.
//
// Its sources are directories of sockets, the mount table, the exits of FUSE
// daemons and a poll tick. A Hint only says where to look: the receiver reads
// the truth itself, so a lost hint costs time and nothing else. The package
// knows nothing of CSI and keeps no conditions; package registry does.
package watcher
