// Package kube is the client of the API server, and the list of permissions that
// its calls need. What is done with it is left to the packages below: pods,
// recorder, conditions, afterrepair, eviction and requests.
//
// The monitor keeps one watch, on this node's pods. Every other call follows a fault
// or a pod with our readiness gate, so healthy volumes cost the API server nothing.
// Nothing that notices or logs a fault waits long for it.
package kube
