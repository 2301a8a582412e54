// Package kube is the client of the API server, and the list of permissions that
// its calls need. What is done with it is left to the packages below: pods,
// recorder, conditions, nodecondition, afterrepair, eviction and requests.
//
// The monitor keeps one watch, on this node's pods. Every other call follows a fault, or a new pod
// with our readiness gate or several claims, or is the heartbeat of the Node condition.
// Nothing that notices or logs a fault waits long for it.
package kube
