// Package recorder posts log events as Kubernetes Events on a volume's pods and
// claims. To post another kind, add it to noticeOf.
package recorder
