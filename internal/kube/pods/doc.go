// Package pods caches this node's pods through one watch, and names a volume's
// pod and claim. It writes nothing to the API server.
package pods
