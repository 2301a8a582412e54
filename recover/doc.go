// Package recover repairs the volumes that package registry finds unhealthy.
//
// A Healer decides whether a repair is safe, mounts the volume again through a
// Mounter, and carries the new mount into running containers. It keeps the
// rules in docs/safety.md whichever Mounter it is given. Noticing faults, and
// saying when they end, is left to the registry.
//
// A file that imports this package loses the builtin recover. Give the import
// another name where both are needed.
package recover
