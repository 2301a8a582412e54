// Package requests rebuilds a volume's CSI requests from the API server, as kubelet
// built them. Deciding on a repair, and making it, is left to package recover.
package requests
