package kube

import (
	"context"

	authorizationv1 "k8s.io/api/authorization/v1"
)

// Features says what a monitor is to do, beside naming pods.
type Features struct {
	Events, Condition, NodeCondition, Repair, Eviction bool
	// SecretNamespaces are those whose Secrets a repair may need.
	SecretNamespaces []string
}

// Permissions returns all that the features need, and no more.
func (f Features) Permissions() []Permission {
	needed := []Permission{ListPods(), WatchPods(), GetNode(), GetVolume()}
	if f.Events {
		needed = append(needed, CreateEvent(""))
	}
	if f.Condition {
		needed = append(needed, PatchPodStatus(""))
	}
	if f.NodeCondition {
		needed = append(needed, PatchNodeStatus())
	}
	if f.Repair {
		needed = append(needed, GetDriver(), GetAttachment())
		for _, namespace := range f.SecretNamespaces {
			needed = append(needed, GetSecret(namespace))
		}
	}
	if f.Eviction {
		needed = append(needed, EvictPod(""))
	}
	return needed
}

// Missing returns those of the features' permissions that the caller lacks.
// Asking needs none.
func (c *Client) Missing(ctx context.Context, features Features) ([]Permission, error) {
	ask := Permission{Verb: Create, Group: authorizationv1.GroupName, Resource: "selfsubjectaccessreviews", Feature: "checking permissions"}
	var missing []Permission
	for _, p := range features.Permissions() {
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: string(p.Verb), Group: p.Group, Resource: p.Resource, Subresource: p.Subresource, Namespace: p.Namespace,
		}
		review.SetGroupVersionKind(authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"))
		if err := c.Request(ask, "").Timeout(CallTimeout).Body(review).Do(ctx).Into(review); err != nil {
			return nil, ask.Explain("", err)
		}
		if !review.Status.Allowed {
			missing = append(missing, p)
		}
	}
	return missing, nil
}
