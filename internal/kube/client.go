package kube

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/flowcontrol"
)

// CallTimeout bounds each call but the watch.
const CallTimeout = 10 * time.Second

// ErrNoCluster is what Connect returns with no kubeconfig, outside a pod or in
// one with no token. The monitor tells it apart to run without the API server.
var ErrNoCluster = errors.New("no API server is known: give --kubeconfig, or run in a pod with a service account token")

// Client reaches the API server on behalf of one node.
//
// It stands on package rest, since each of client-go's typed clients links in
// every API group, which would double the monitor's memory.
type Client struct {
	node string
	rest *rest.RESTClient
	// Reads have a limit of their own, so that a burst of Events delays no repair.
	reads, writes flowcontrol.RateLimiter
}

// Connect makes no call. With no kubeconfig it uses the pod's service account.
func Connect(kubeconfig, node, version string) (*Client, error) {
	config, err := loadConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(corev1.AddToScheme, storagev1.AddToScheme, policyv1.AddToScheme, authorizationv1.AddToScheme)
	if err := groups.AddToScheme(scheme); err != nil {
		return nil, fmt.Errorf("registering API types: %w", err)
	}
	config.UserAgent = "csi-medic/" + version
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.WarningHandler = rest.NoWarnings{}
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("making a client for %s: %w", config.Host, err)
	}
	return &Client{
		node: node, rest: client,
		reads: flowcontrol.NewTokenBucketRateLimiter(50, 300), writes: flowcontrol.NewTokenBucketRateLimiter(10, 100),
	}, nil
}

func loadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig != "" {
		config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		if err != nil {
			return nil, fmt.Errorf("--kubeconfig: reading %s: %w", kubeconfig, err)
		}
		return config, nil
	}
	config, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) || errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoCluster
	} else if err != nil {
		return nil, fmt.Errorf("reading the pod's service account: %w", err)
	}
	return config, nil
}

// Node returns the name of the node.
func (c *Client) Node() string { return c.node }

// Request is the only way to a call, so none is made that the list of permissions lacks.
// Callers retry at their own pace.
func (c *Client) Request(p Permission, name string) *rest.Request {
	method, limit := http.MethodGet, c.reads
	switch p.Verb {
	case Create:
		method, limit = http.MethodPost, c.writes
	case Patch:
		method, limit = http.MethodPatch, c.writes
	}
	r := c.rest.Verb(method).Throttle(limit).MaxRetries(0).NamespaceIfScoped(p.Namespace, p.Namespace != "").Resource(p.Resource)
	if p.Group != "" {
		r = r.AbsPath("/apis", p.Group, "v1")
	}
	if name != "" {
		r = r.Name(name)
	}
	if p.Subresource != "" {
		r = r.SubResource(p.Subresource)
	}
	return r
}

// Get reads one object. A repair waits for it, so it asks for the encoding that costs both sides least.
func (c *Client) Get(ctx context.Context, p Permission, name string, into runtime.Object) error {
	request := c.Request(p, name).SetHeader("Accept", runtime.ContentTypeProtobuf+", "+runtime.ContentTypeJSON)
	return p.Explain(name, request.Timeout(CallTimeout).Do(ctx).Into(into))
}

// Create posts an object. It takes a name only for a subresource.
func (c *Client) Create(ctx context.Context, p Permission, name string, body runtime.Object) error {
	return p.Explain(name, c.Request(p, name).Timeout(CallTimeout).Body(body).Do(ctx).Error())
}

// Patch applies a strategic merge patch.
func (c *Client) Patch(ctx context.Context, p Permission, name string, patch []byte) error {
	request := c.Request(p, name).SetHeader("Content-Type", string(types.StrategicMergePatchType))
	return p.Explain(name, request.Timeout(CallTimeout).Body(patch).Do(ctx).Error())
}

// Refused reports whether the API server heard a call and will say the same again.
func Refused(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && status.ErrStatus.Code < 500 && !apierrors.IsTooManyRequests(err) && !apierrors.IsUnauthorized(err)
}
