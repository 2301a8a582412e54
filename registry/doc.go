// Package registry keeps the inventory of a node's CSI volumes, each with its
// condition, and the lock that lets one actor at a time change a volume's mounts.
//
// It follows the hints of package watcher, and describes what it finds with the values
// of package volume. It changes no mount: package recover does. The cache of gRPC
// clients is in package clients.
package registry
