package kube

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

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// startPatience is how long the first look at the volumes waits for the pods' names.
const startPatience = time.Second

// Pods is a cache of this node's pods.
type Pods struct {
	client      *Client
	trouble     trouble
	claims      claims
	started     chan struct{}
	start       func()
	subscribers []func(uid string)
	onCurrent   func()

	mu    sync.Mutex
	byUID map[string]*pod // nil until the first list
	// away is true while the cache may be missing changes.
	away bool
}

// NewPods returns an empty cache, which Run fills. It calls onCurrent whenever
// the cache has caught up: at the start, and after the API server was away.
func NewPods(client *Client, events event.Sink, onCurrent func()) *Pods {
	p := &Pods{
		client: client, trouble: trouble{events: events, resource: "pods"}, claims: claims{client: client},
		started: make(chan struct{}), onCurrent: onCurrent,
	}
	p.start = sync.OnceFunc(func() { close(p.started) })
	return p
}

// Subscribe has changed called when a pod comes, goes, or changes in a way that
// matters here. It must be called before Run, and changed must not block.
func (p *Pods) Subscribe(changed func(uid string)) { p.subscribers = append(p.subscribers, changed) }

// Started is closed once the pods are known, or the API server has kept the monitor waiting long enough.
func (p *Pods) Started() <-chan struct{} { return p.started }

// State is a registry.VolumeOptions.PodState.
func (p *Pods) State(uid string) registry.PodState {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch found := p.byUID[uid]; {
	case found != nil && found.leaving:
		return registry.PodLeaving // there is no way back from that
	case p.byUID == nil || p.away:
		return registry.PodUnknown
	case found == nil:
		return registry.PodLeaving
	default:
		return registry.PodRunning
	}
}

// get returns nil for a pod that is not in the cache.
func (p *Pods) get(uid string) *pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byUID[uid]
}

func (p *Pods) current() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byUID != nil && !p.away
}

// Run follows the pods until ctx ends.
func (p *Pods) Run(ctx context.Context) {
	defer time.AfterFunc(startPatience, p.start).Stop()
	// The reflector would log every retry.
	quiet := klog.Logger{}
	source := &cache.ListWatch{ListWithContextFunc: p.list, WatchFuncWithContext: p.watch}
	cache.NewReflectorWithOptions(listFirst{source}, &corev1.Pod{}, podStore{p}, cache.ReflectorOptions{Logger: &quiet}).
		RunWithContext(klog.NewContext(ctx, quiet))
}

// listFirst keeps the reflector from streaming its list, which older API servers refuse.
type listFirst struct{ *cache.ListWatch }

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }

func (p *Pods) request(permission Permission, options metav1.ListOptions) *rest.Request {
	options.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", p.client.node).String()
	return p.client.request(permission, "").SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func (p *Pods) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list := &corev1.PodList{}
	err := p.request(listPods(), options).Timeout(callTimeout).Do(ctx).Into(list)
	if err != nil {
		p.called(ctx, listPods(), err)
	}
	return list, err
}

func (p *Pods) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	stream, err := p.request(watchPods(), options).Watch(ctx)
	// For a timeout or a dropped connection, client-go returns an empty watch and no error.
	if _, accepted := stream.(*watch.StreamWatcher); err == nil && !accepted {
		stream, err = nil, errors.New("the connection timed out or was dropped")
	}
	p.called(ctx, watchPods(), err)
	return stream, err
}

// called notes how a call ended. Only a watch that is accepted ends an absence.
func (p *Pods) called(ctx context.Context, permission Permission, err error) {
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return // the reflector lists afresh
	}
	p.mu.Lock()
	returned := p.away && err == nil
	p.away = err != nil
	p.mu.Unlock()
	p.trouble.note(ctx, permission.explain("", err))
	if p.start(); returned {
		p.onCurrent()
	}
}
