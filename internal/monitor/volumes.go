package monitor

import (
	"context"

	"github.com/csi-medic/csi-medic/internal/kube/afterrepair"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher"
)

// addVolumes adds the inventory, and the child process that probes for it.
func (b *builder) addVolumes(drivers driverAccess, api *cluster) (*registry.Volumes, error) {
	o, prober := b.opts, b.prober
	options := registry.VolumeOptions{
		KubeletDir: o.KubeletDir, StateDir: o.StateDir, Accept: drivers.serves, PollInterval: o.PollInterval, PollOnly: o.PollOnly,
		Probe: prober.Probe, ProbeTimeout: o.ProbeTimeout, ProbeFile: b.settings.ProbeFile, ReopenGrace: o.ReopenGrace, Events: b.emit,
	}
	if api != nil {
		options.PodState, options.PodStarted, options.Describe = api.pods.State, api.pods.PodStarted, api.pods.Describe
		options.IgnoresOpenFiles = func(uid string) bool { return afterrepair.Ignores(api.pods.Get(uid)) }
	}
	volumes, err := registry.NewVolumes(options)
	if err != nil {
		return nil, err
	}
	b.base = append(b.base, loop(prober.Run, nil))
	b.observing = append(b.observing, loop(volumes.Run, volumes.Started()))
	return volumes, nil
}

// addHealer adds the repairs, and has them follow the configuration file.
func (b *builder) addHealer(volumes *registry.Volumes, drivers driverAccess) *repair.Healer {
	o := b.opts
	healer := repair.New(volumes, repair.Options{
		Heals: func(driver string) bool {
			return o.repairs(driver) && (drivers.serves == nil || drivers.serves(driver))
		},
		Mounter: drivers.mounter, Policy: b.policy, StateDir: o.StateDir,
		HangGrace: o.HangGrace, StallAfter: o.StallAfter, CallTimeout: o.CallTimeout, MountWait: o.MountWait, Parallel: o.Parallel,
		Release: b.prober.Release, OpenBeneath: b.prober.OpenBeneath, DeviceOf: b.prober.DeviceOf, Events: b.emit,
	})
	watch := watcher.Options{PollInterval: o.PollInterval, PollOnly: o.PollOnly, Events: b.emit}
	b.acting = append(b.acting,
		loop(healer.Run, nil),
		loop(func(ctx context.Context) { b.settings.Follow(ctx, watch, healer.Reconsider) }, nil))
	return healer
}
