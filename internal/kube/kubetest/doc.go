// Package kubetest is an API server for tests, with pods and volumes to go with it.
// The suite in test/cluster uses a real one.
package kubetest
