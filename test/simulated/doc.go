// Package simulated is an API server in front of any number of simulated nodes, for the commands that
// reach monitors through it. It speaks TLS and HTTP/2 on loopback. The suite in test/cluster uses a real one.
package simulated
