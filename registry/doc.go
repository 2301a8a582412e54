// Package registry knows what the node has now.
//
// Clients caches gRPC connections to providers and drivers, and drops one when
// its socket changes. Volumes keeps the inventory of CSI volumes, each with its
// condition, and the lock that lets one actor at a time change a volume's mounts.
// Both follow the hints of package watcher. Neither changes a mount: package
// recover does.
package registry
