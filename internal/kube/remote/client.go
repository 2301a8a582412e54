package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// callTimeout bounds a call to the API server itself, unless --request-timeout does.
const callTimeout = 30 * time.Second

// Client is the way to one cluster's monitors.
type Client struct {
	config *rest.Config
	rest   *rest.RESTClient
	where  Where
}

// Connect makes no call.
func Connect(config *rest.Config, where Where) (*Client, error) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, fmt.Errorf("registering API types: %w", err)
	}
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.QPS = -1 // the default of 5 a second would take minutes; callers bound the calls in flight instead
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("making a client for %s: %w", config.Host, err)
	}
	return &Client{config, client, where}, nil
}

// get takes no namespace for all of them, and for a resource that has none.
func (c *Client) get(namespace, resource string) *rest.Request {
	return c.rest.Get().NamespaceIfScoped(namespace, namespace != "").Resource(resource).Timeout(cmp.Or(c.config.Timeout, callTimeout))
}

// Zones returns the zone of each Linux node that matches a label selector.
func (c *Client) Zones(ctx context.Context, selector string) (map[string]string, error) {
	// A whole Node lists its images, and is many times the size.
	const onlyMetadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
	result := c.get("", "nodes").Param("labelSelector", selector).SetHeader("Accept", onlyMetadata).Do(ctx)
	text, _ := result.Raw() // Error has the server's own words
	var nodes metav1.PartialObjectMetadataList
	if err := cmp.Or(result.Error(), json.Unmarshal(text, &nodes)); err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	zones := map[string]string{}
	for _, node := range nodes.Items {
		if node.Labels[corev1.LabelOSStable] != string(corev1.Windows) {
			zones[node.Name] = node.Labels[corev1.LabelTopologyZone]
		}
	}
	return zones, nil
}

// Pods lists the pods of a namespace and of a node. Either may be empty, for all.
func (c *Client) Pods(ctx context.Context, namespace, node string) ([]corev1.Pod, error) {
	return c.listPods(ctx, namespace, node, "")
}

func (c *Client) listPods(ctx context.Context, namespace, node, selector string) ([]corev1.Pod, error) {
	request := c.get(namespace, "pods").Param("labelSelector", selector)
	if node != "" {
		request.Param("fieldSelector", fields.OneTermEqualSelector("spec.nodeName", node).String())
	}
	var pods corev1.PodList
	err := request.Do(ctx).Into(&pods)
	return pods.Items, err
}

// Pod reads one pod.
func (c *Client) Pod(ctx context.Context, namespace, name string) (pod corev1.Pod, err error) {
	err = c.get(namespace, "pods").Name(name).Do(ctx).Into(&pod)
	return pod, err
}

// VolumeOf returns the PersistentVolume that a claim is bound to, if it is.
func (c *Client) VolumeOf(ctx context.Context, namespace, claim string) (string, error) {
	var found corev1.PersistentVolumeClaim
	err := c.get(namespace, "persistentvolumeclaims").Name(claim).Do(ctx).Into(&found)
	return found.Spec.VolumeName, err
}

// ClaimsOf returns the names of a pod's claims, those of its generic ephemeral volumes included.
func ClaimsOf(pod corev1.Pod) (claims []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			claims = append(claims, volume.PersistentVolumeClaim.ClaimName)
		} else if volume.Ephemeral != nil {
			claims = append(claims, pod.Name+"-"+volume.Name)
		}
	}
	return claims
}

// Finished reports whether none of a pod's containers will run again.
func Finished(pod corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
