package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/monitor"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
)

// evictionRetry is what "kubectl drain" waits for a disruption budget.
const evictionRetry = 5 * time.Second

type clusterFlags struct {
	kubeconfig                      string
	kubeEvents, podCondition, evict bool
	evictInterval                   time.Duration
}

func (f *clusterFlags) bind(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "how to reach the API server (default: the pod's service account, unless --csi-address is given)")
	flags.BoolVar(&f.kubeEvents, "kube-events", true, "post Kubernetes Events on pods and claims")
	flags.BoolVar(&f.podCondition, "pod-condition", true, "keep the pod condition "+string(kube.ConditionType)+"; never with --csi-address")
	flags.BoolVar(&f.evict, "evict", false, "as the last resort, evict a controller's pod whose volume cannot be mended")
	positiveVar(flags, &f.evictInterval, "evict-interval", 5*time.Minute, "the least time between two evictions on this node")
}

// connect makes no call. It fails with kube.ErrNoCluster if there is no API server to call.
func (f *clusterFlags) connect(nodeName string) (*kube.Client, error) {
	return kube.Connect(f.kubeconfig, nodeName, version())
}

// features says what these flags ask of the API server.
func (f *runFlags) features() kube.Features {
	// A sidecar sees one driver's volumes, so it cannot speak for all of a pod's.
	whole := f.csiAddress == ""
	return kube.Features{Events: f.kubeEvents, Condition: f.podCondition && whole, Repair: len(f.heal) > 0 && whole, Eviction: f.evict}
}

// connectCluster comes before the inventory is built, and reportToCluster after.
func (d *daemon) connectCluster() error {
	f := d.flags
	if f.evict && len(f.heal) == 0 {
		return errors.New("--evict applies to the drivers in --heal, and none is named")
	}
	client, err := (*kube.Client)(nil), kube.ErrNoCluster
	if d.proxy == nil || f.kubeconfig != "" {
		client, err = f.connect(f.nodeName)
	}
	switch {
	case errors.Is(err, kube.ErrNoCluster) && f.evict:
		return fmt.Errorf("--evict: %w", err)
	case errors.Is(err, kube.ErrNoCluster):
		return nil
	case err != nil:
		return err
	}

	d.pods = kube.NewPods(client, d.emit, func() {
		d.volumes.Refresh()
		d.healer.Reconsider()
	})
	d.pods.Subscribe(func(uid string) { d.volumes.RefreshPod(uid) })
	d.inventory.PodState, d.inventory.Describe = d.pods.State, d.pods.Describe
	d.base = append(d.base,
		monitor.Loop(d.pods.Run, d.pods.Started()),
		monitor.Loop(func(ctx context.Context) { d.log.SetZone(client.Zone(ctx, d.emit)) }, nil))
	if d.proxy == nil {
		return d.mountFromCluster()
	}
	return nil
}

func (d *daemon) mountFromCluster() error {
	kubeletDir, err := filepath.Abs(d.flags.kubeletDir)
	if err != nil {
		return fmt.Errorf("--kubelet-dir: %w", err)
	}
	options := d.clientOptions(filepath.Join(kubeletDir, "plugins_registry"))
	options.OnAnswer = func(driver string) { d.healer.DriverReturned(driver) }
	drivers := registry.NewDrivers(options)
	d.cleanups = append(d.cleanups, drivers.Close)
	// A monitor that only reports leaves the drivers' sockets alone, until "heal" asks for one.
	if len(d.flags.heal) > 0 {
		d.base = append(d.base, monitor.Service{Run: drivers.Run})
	}
	source := kube.Source{Pods: d.pods, KubeletDir: kubeletDir, Capabilities: kube.AskDrivers(drivers), Policy: d.policy}
	d.mounter = repair.ThroughDriver(drivers, source.Requests)
	return nil
}

func (d *daemon) reportToCluster() error {
	f := d.flags
	if d.pods == nil {
		return nil
	}
	features := f.features()
	if features.Events {
		recorder := kube.NewRecorder(d.pods, d.volumes.Get, d.emit)
		d.sinks = append(d.sinks, recorder.Observe)
		d.base = append(d.base, monitor.Loop(recorder.Run, nil))
	}
	if features.Condition {
		conditions := kube.NewConditions(d.pods, d.emit)
		d.volumes.Subscribe(conditions.Notice)
		d.sinks = append(d.sinks, conditions.Observe)
		d.base = append(d.base, monitor.Loop(conditions.Run, nil))
	}
	if features.Eviction {
		evictor := kube.NewEvictor(d.pods, kube.EvictorOptions{
			Interval: f.evictInterval, Retry: evictionRetry, StateDir: f.stateDir,
			Heals: f.heals, Policy: d.policy, Volume: d.volumes.Get, Progress: d.healer.Progress,
			CheckWriters: d.healer.CheckWriters, Events: d.emit,
		})
		d.sinks = append(d.sinks, evictor.Observe)
		d.acting = append(d.acting, monitor.Loop(evictor.Run, nil))
	}
	return nil
}
