// Package volume holds the plain values that describe a CSI volume on a node:
// its mounts, their copies in containers, its health, and the requests that mount it.
//
// Package registry fills them in, and every other package reads them.
package volume
