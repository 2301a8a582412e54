// Package cluster tests the chart and the image against a real kubelet,
// containerd and API server, which kube-lab starts in namespaces of their own.
//
// The tests have the build tag "cluster". Run them with "make test-cluster".
package cluster
