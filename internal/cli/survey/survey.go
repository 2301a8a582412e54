package survey

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/cli/control"
	"github.com/csi-medic/csi-medic/internal/config"
	"github.com/csi-medic/csi-medic/internal/probechild"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
)

// slack is what a survey may take beyond its probes.
const slack = 10 * time.Second

// Options says where the volumes are, and how to probe them.
type Options struct {
	KubeletDir string
	// StateDir is read for what the monitors know of pods. Config is their configuration file, if there is one.
	StateDir, Config string
	ProbeTimeout     time.Duration
}

// Probe probes each of the node's volumes once. It returns
// even if a volume hangs: what is stuck is a child, for which nobody waits.
func Probe(ctx context.Context, opts Options) ([]volume.Volume, error) {
	settings, err := config.Open(opts.Config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var probing sync.WaitGroup
	defer probing.Wait()
	defer cancel()
	prober := &probechild.Prober{}
	probing.Go(func() { prober.Run(ctx) })
	volumes, err := once(ctx, registry.VolumeOptions{
		KubeletDir: opts.KubeletDir, StateDir: opts.StateDir,
		Probe: prober.Probe, ProbeTimeout: opts.ProbeTimeout, ProbeFile: settings.ProbeFile,
	})
	names := report.NamesKnownTo(control.Glance(ctx, opts.StateDir))
	for i, v := range volumes {
		volumes[i] = names.Apply(v)
	}
	return volumes, err
}

// List lists the node's volumes without probing any.
func List(ctx context.Context, kubeletDir string) ([]volume.Volume, error) {
	return once(ctx, registry.VolumeOptions{KubeletDir: kubeletDir, Probe: func(watcher.Target, func()) (watcher.Usage, error) {
		return watcher.Usage{}, errors.New("not probed")
	}})
}

func once(ctx context.Context, opts registry.VolumeOptions) ([]volume.Volume, error) {
	if opts.KubeletDir == "" {
		return nil, errors.New("--kubelet-dir is empty")
	}
	limit := 2*opts.ProbeTimeout + slack
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no end after %v", limit))
	defer cancel()
	type outcome struct {
		volumes []volume.Volume
		err     error
	}
	done := make(chan outcome, 1)
	go func() {
		var o outcome
		defer func() { done <- o }()
		var inventory *registry.Volumes
		if inventory, o.err = registry.NewVolumes(opts); o.err != nil {
			return
		}
		if o.err = checkReadable(opts.KubeletDir); o.err == nil {
			o.volumes, o.err = inventory.Survey(ctx)
		}
	}()
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("checking the volumes in %s: %w", opts.KubeletDir, context.Cause(ctx))
	case o := <-done:
		return o.volumes, o.err
	}
}

// checkReadable keeps a user who may not read kubelet's files from finding no volumes, and so no fault.
func checkReadable(kubeletDir string) error {
	pods, err := filepath.Abs(filepath.Join(kubeletDir, "pods"))
	if err == nil {
		pods, err = filepath.EvalSymlinks(pods)
	}
	if err == nil {
		_, err = os.ReadDir(pods)
	}
	if err != nil {
		return err
	}
	table, err := mount.ReadTable(mount.OwnTable)
	for _, entry := range table {
		_, below := mount.Below(pods, entry.Path)
		if _, target := kubeletdir.ParseTarget(entry.Path); below && target {
			if _, err := kubeletdir.ReadData(entry.Path); errors.Is(err, os.ErrPermission) {
				return err
			}
		}
	}
	return err
}
