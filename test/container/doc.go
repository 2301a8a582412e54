// Package container does for the tests what runc does on a node, as far as
// mounts go: it builds a small root, binds volumes into it, pivots, and becomes
// the application. It runs as "testbed container", in a new mount namespace
// that its parent makes.
package container
