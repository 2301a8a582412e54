// Package kube is all that touches the API server.
//
// It keeps one watch, on this node's pods. Every other call follows a fault or
// a pod with our readiness gate, so healthy volumes cost the API server nothing.
// Nothing that notices or logs a fault waits long for it. Deciding on a repair,
// and making it, is left to package recover.
package kube
