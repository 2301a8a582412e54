// Package cluster is what the commands do and print from outside a node: the view of the whole cluster,
// and the commands that are run on the nodes of a claim or a pod. The calls are left to package remote.
package cluster
