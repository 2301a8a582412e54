// Package registry knows what the node has now.
//
// Volumes keeps the inventory of CSI volumes, each with its condition, and the
// lock that lets one actor at a time change a volume's mounts. It follows the
// hints of package watcher, and changes no mount: package recover does.
// The cache of gRPC connections to providers and drivers is package clients.
package registry
