package kube

import (
	"fmt"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Verb is an RBAC verb.
type Verb string

// The verbs that the monitor uses.
const (
	Get    Verb = "get"
	List   Verb = "list"
	Watch  Verb = "watch"
	Create Verb = "create"
	Patch  Verb = "patch"
)

// Feature is what a permission is for, in words for an operator.
type Feature string

// The features.
const (
	FeatureNames     Feature = "naming pods, claims and the zone"
	FeatureEvents    Feature = "posting Events"
	FeatureCondition Feature = "setting the pod condition"
	FeatureRepair    Feature = "repair"
	FeatureSecrets   Feature = "repair of volumes with a Secret"
	FeatureEviction  Feature = "eviction"

	FeatureNodeCondition Feature = "setting the Node condition"
)

// Remedy says how the feature's permissions are granted.
func (f Feature) Remedy() string {
	switch f {
	case FeatureEvents:
		return "set the chart's events.enabled, or run with --kube-events=false"
	case FeatureCondition:
		return "set the chart's podCondition.enabled, or run with --pod-condition=false"
	case FeatureNodeCondition:
		return "set the chart's nodeCondition.enabled, or run without --node-condition"
	case FeatureRepair:
		return "set the chart's heal or manualHeal"
	case FeatureSecrets:
		return "add the namespace to the chart's secretNamespaces, or the Secret alone to its secrets"
	case FeatureEviction:
		return "set the chart's eviction.enabled"
	default:
		return "bind the chart's ClusterRole to the monitor's service account"
	}
}

// Permission is one verb on one resource.
type Permission struct {
	Verb                         Verb
	Group, Resource, Subresource string
	// Namespace is empty for all of them.
	Namespace string
	Feature   Feature
}

// ListPods fills the pod cache.
func ListPods() Permission { return Permission{Verb: List, Resource: "pods", Feature: FeatureNames} }

// WatchPods keeps the pod cache current.
func WatchPods() Permission { return Permission{Verb: Watch, Resource: "pods", Feature: FeatureNames} }

// GetNode finds the node's zone.
func GetNode() Permission { return Permission{Verb: Get, Resource: "nodes", Feature: FeatureNames} }

// GetVolume reads a PersistentVolume, for its claim or for a repair.
func GetVolume() Permission {
	return Permission{Verb: Get, Resource: "persistentvolumes", Feature: FeatureNames}
}

// GetDriver reads a CSIDriver for a repair.
func GetDriver() Permission {
	return Permission{Verb: Get, Group: "storage.k8s.io", Resource: "csidrivers", Feature: FeatureRepair}
}

// GetAttachment reads a VolumeAttachment for a repair.
func GetAttachment() Permission {
	return Permission{Verb: Get, Group: "storage.k8s.io", Resource: "volumeattachments", Feature: FeatureRepair}
}

// GetSecret reads a Secret for a repair.
func GetSecret(namespace string) Permission {
	return Permission{Verb: Get, Resource: "secrets", Namespace: namespace, Feature: FeatureSecrets}
}

// CreateEvent posts a Kubernetes Event.
func CreateEvent(namespace string) Permission {
	return Permission{Verb: Create, Resource: "events", Namespace: namespace, Feature: FeatureEvents}
}

// PatchPodStatus sets the pod condition.
func PatchPodStatus(namespace string) Permission {
	return Permission{Verb: Patch, Resource: "pods", Subresource: "status", Namespace: namespace, Feature: FeatureCondition}
}

// PatchNodeStatus sets the Node condition.
func PatchNodeStatus() Permission {
	return Permission{Verb: Patch, Resource: "nodes", Subresource: "status", Feature: FeatureNodeCondition}
}

// EvictPod evicts a pod.
func EvictPod(namespace string) Permission {
	return Permission{Verb: Create, Resource: "pods", Subresource: "eviction", Namespace: namespace, Feature: FeatureEviction}
}

// String reads like `get secrets in namespace "shop"`.
func (p Permission) String() string {
	if p.Namespace != "" {
		return fmt.Sprintf("%s %s in namespace %q", p.Verb, p.resource(), p.Namespace)
	}
	return fmt.Sprintf("%s %s", p.Verb, p.resource())
}

func (p Permission) resource() string {
	return path.Join(strings.TrimSuffix(p.Resource+"."+p.Group, "."), p.Subresource)
}

// Explain says which call gave err and, if it was refused, what to grant.
func (p Permission) Explain(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err) && !apierrors.HasStatusCause(err, "NamespaceTerminating") && !deniedByAdmission(err):
		return fmt.Errorf("%s needs the permission to %s; %s: %w", p.Feature, p, p.Feature.Remedy(), err)
	case name == "":
		return fmt.Errorf("asking the API server to %s: %w", p, err)
	default:
		return fmt.Errorf("asking the API server to %s %s %s: %w", p.Verb, p.resource(), path.Join(p.Namespace, name), err)
	}
}

// deniedByAdmission goes by the API server's wording, since the status is the same as for a missing permission.
func deniedByAdmission(err error) bool {
	return strings.Contains(err.Error(), "ValidatingAdmissionPolicy") || strings.Contains(err.Error(), "admission webhook")
}
