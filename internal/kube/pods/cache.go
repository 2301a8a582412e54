package pods

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// startTimeout is how long the first check of the volumes waits for the pods' names.
const startTimeout = time.Second

// Cache holds this node's pods.
type Cache struct {
	client      *kube.Client
	health      *kube.Health
	claims      claims
	started     chan struct{}
	start       func()
	subscribers []func(uid string)
	onSync      []func()

	mu    sync.Mutex
	byUID map[string]*Pod // nil until the first list
	// away is true while the cache may be missing changes.
	away bool
}

// NewCache returns an empty cache, which Run fills.
func NewCache(client *kube.Client, events event.Sink) *Cache {
	c := &Cache{client: client, health: kube.NewHealth(events, "pods"), started: make(chan struct{})}
	c.claims.pods = c
	c.start = sync.OnceFunc(func() { close(c.started) })
	return c
}

// OnSync has synced called whenever the cache has caught up: at the start, and
// after the API server was away. It must be called before Run.
func (c *Cache) OnSync(synced func()) { c.onSync = append(c.onSync, synced) }

func (c *Cache) announceSync() {
	for _, synced := range c.onSync {
		synced()
	}
}

// Subscribe has changed called when a pod comes, goes, or changes in a way that
// matters here. It must be called before Run, and changed must not block.
func (c *Cache) Subscribe(changed func(uid string)) { c.subscribers = append(c.subscribers, changed) }

// Started is closed once the pods are known, or the API server has kept the monitor waiting long enough.
func (c *Cache) Started() <-chan struct{} { return c.started }

// State is a registry.VolumeOptions.PodState.
func (c *Cache) State(uid string) volume.PodState {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch found := c.byUID[uid]; {
	case found != nil && found.Leaving:
		return volume.PodLeaving // there is no way back from that
	case c.byUID == nil || c.away:
		return volume.PodUnknown
	case found == nil:
		return volume.PodLeaving
	default:
		return volume.PodRunning
	}
}

// PodStarted is a registry.VolumeOptions.PodStarted.
func (c *Cache) PodStarted(uid string) time.Time {
	if found := c.Get(uid); found != nil {
		return found.Started
	}
	return time.Time{}
}

// Get returns nil for a pod that is not in the cache.
func (c *Cache) Get(uid string) *Pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byUID[uid]
}

// Synced reports whether the cache is known to be current.
func (c *Cache) Synced() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byUID != nil && !c.away
}

// Run follows the pods until ctx ends.
func (c *Cache) Run(ctx context.Context) {
	defer time.AfterFunc(startTimeout, c.start).Stop()
	// The reflector would log every retry.
	quiet := klog.Logger{}
	source := &cache.ListWatch{ListWithContextFunc: c.list, WatchFuncWithContext: c.watch}
	cache.NewReflectorWithOptions(listFirst{source}, &corev1.Pod{}, store{c}, cache.ReflectorOptions{Logger: &quiet}).
		RunWithContext(klog.NewContext(ctx, quiet))
}

// listFirst keeps the reflector from streaming its list, which older API servers refuse.
type listFirst struct{ *cache.ListWatch }

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }

func (c *Cache) request(permission kube.Permission, options metav1.ListOptions) *rest.Request {
	options.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", c.client.Node()).String()
	return c.client.Request(permission, "").SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func (c *Cache) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list := &corev1.PodList{}
	err := c.request(kube.ListPods(), options).Timeout(kube.CallTimeout).Do(ctx).Into(list)
	if err != nil {
		c.called(ctx, kube.ListPods(), err)
	}
	return list, err
}

func (c *Cache) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	stream, err := c.request(kube.WatchPods(), options).Watch(ctx)
	// For a timeout or a dropped connection, client-go returns an empty watch and no error.
	if _, accepted := stream.(*watch.StreamWatcher); err == nil && !accepted {
		stream, err = nil, errors.New("the connection timed out or was dropped")
	}
	c.called(ctx, kube.WatchPods(), err)
	return stream, err
}

// called notes how a call ended. Only a watch that is accepted ends an absence.
func (c *Cache) called(ctx context.Context, permission kube.Permission, err error) {
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return // the reflector lists afresh
	}
	c.mu.Lock()
	returned := c.away && err == nil
	c.away = err != nil
	c.mu.Unlock()
	c.health.Note(ctx, permission.Explain("", err))
	if c.start(); returned {
		c.announceSync()
	}
}
