// Package conditions keeps the pod condition true to the state of the pod's volumes.
// What is wrong with a volume or a pod is left to package registry.
package conditions
