package monitor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/afterrepair"
	"github.com/csi-medic/csi-medic/internal/kube/conditions"
	"github.com/csi-medic/csi-medic/internal/kube/eviction"
	"github.com/csi-medic/csi-medic/internal/kube/nodecondition"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/kube/recorder"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
)

// evictionRetry is what "kubectl drain" waits for a disruption budget.
const evictionRetry = 5 * time.Second

// cluster is the monitor's way to the API server.
type cluster struct {
	client *kube.Client
	pods   *pods.Cache
	namer  *pods.Namer
}

// addCluster returns nil if there is no API server.
func (b *builder) addCluster() (*cluster, error) {
	client, err := b.opts.Connect()
	switch {
	case errors.Is(err, kube.ErrNoCluster) && b.opts.Evict:
		return nil, fmt.Errorf("--evict: %w", err)
	case errors.Is(err, kube.ErrNoCluster) && b.opts.NodeCondition:
		return nil, fmt.Errorf("--node-condition: %w", err)
	case errors.Is(err, kube.ErrNoCluster):
		return nil, nil
	case err != nil:
		return nil, err
	}
	cache := pods.NewCache(client, b.emit)
	namer := pods.NewNamer(cache)
	b.base = append(b.base,
		loop(cache.Run, cache.Started()),
		loop(namer.Run, nil),
		loop(func(ctx context.Context) { b.log.SetZone(client.Zone(ctx, b.emit)) }, nil))
	return &cluster{client, cache, namer}, nil
}

// attachCluster tells the inventory of changes to pods, and adds all that writes to the API server.
func (b *builder) attachCluster(api *cluster, volumes *registry.Volumes, healer *repair.Healer) {
	api.pods.Subscribe(volumes.RefreshPod)
	api.pods.OnSync(volumes.Refresh)
	api.pods.OnSync(healer.Reconsider)
	volumes.Subscribe(api.namer.Notice)

	annotations := afterrepair.New(api.pods, afterrepair.Options{
		StateDir: b.opts.StateDir, ReopenGrace: b.opts.ReopenGrace, Repairs: b.opts.repairs, LockDriver: healer.LockDriver,
		Policy: b.policy, RefreshPod: volumes.RefreshPod, Events: b.emit,
	})
	volumes.Subscribe(annotations.Notice)
	b.acting = append(b.acting, loop(annotations.Run, nil))

	features := b.opts.Features()
	if features.Events {
		events := recorder.New(api.client, api.pods, volumes.Get, b.emit)
		b.events.subscribe(events.Observe)
		b.base = append(b.base, loop(events.Run, nil))
	}
	if features.Condition {
		controller := conditions.New(api.client, api.pods, b.emit)
		volumes.Subscribe(controller.Notice)
		b.base = append(b.base, loop(controller.Run, nil))
	}
	if features.NodeCondition {
		controller := nodecondition.New(api.client, nodecondition.Options{
			After: b.opts.NodeConditionAfter, FirstCheck: 2 * b.opts.ProbeTimeout, Events: b.emit,
		})
		volumes.Subscribe(controller.Notice)
		b.acting = append(b.acting, loop(controller.Run, nil))
	}
	if features.Eviction {
		evictor := eviction.New(api.client, api.pods, eviction.Options{
			Interval: b.opts.EvictInterval, Retry: evictionRetry, StateDir: b.opts.StateDir,
			Repairs: b.opts.repairs, Policy: b.policy, Progress: healer.Progress, CheckWriters: healer.CheckWriters,
			Spared: annotations.Spares, Events: b.emit,
		})
		volumes.Subscribe(evictor.Notice)
		b.acting = append(b.acting, loop(evictor.Run, nil))
	}
}
