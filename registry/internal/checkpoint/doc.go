// Package checkpoint carries what is known of a volume's pods across a restart of the monitor.
//
// The file in containers/ says which volume a dead mount in a container belongs to, and what
// was nested in it. The file in pods/ says which old mounts a pod may hold, and why it needs a restart.
// The file in outages/ says when the open outage began.
package checkpoint
