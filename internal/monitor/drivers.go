package monitor

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/csi-medic/csi-medic/internal/csiproxy"
	"github.com/csi-medic/csi-medic/internal/kube/requests"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/clients"
)

// driverAccess is the monitor's way to CSI drivers.
type driverAccess struct {
	// serves limits the monitor to some drivers. It is nil for all.
	serves func(driver string) bool
	// mounter is nil if there is no source of requests.
	mounter repair.MounterFunc
	// attach joins the drivers to the parts that are built on them.
	attach func(*registry.Volumes, *repair.Healer)
}

// addDrivers takes a repair's requests from kubelet's calls, or else from the API server.
func (b *builder) addDrivers(api *cluster) (driverAccess, error) {
	switch {
	case b.opts.CSIAddress != "":
		return b.addProxy()
	case api != nil:
		return b.addRegisteredDrivers(api)
	default:
		return driverAccess{attach: func(*registry.Volumes, *repair.Healer) {}}, nil
	}
}

func (b *builder) addProxy() (driverAccess, error) {
	var answered, identified topic[string]
	options := b.clientOptions()
	options.OnAnswer = answered.publish
	driver := clients.NewDriver(b.opts.CSIAddress, options)
	proxy, err := csiproxy.New(csiproxy.Options{
		Address: b.opts.CSIAddress, Listen: b.opts.CSIListen, Driver: driver, Budget: &b.budget, StateDir: b.opts.StateDir,
		Events: b.emit, Identified: identified.publish,
	})
	if err != nil {
		return driverAccess{}, err
	}
	b.cleanups = append(b.cleanups, proxy.Close)
	b.base = append(b.base, service{driver.Run, driver.Started()})
	attach := func(volumes *registry.Volumes, healer *repair.Healer) {
		answered.subscribe(func(string) { healer.Reconsider() })
		identified.subscribe(func(name string) {
			if b.opts.repairs(name) {
				healer.Claim(name)
			}
			volumes.Refresh()
			healer.Reconsider()
		})
		b.acting = append(b.acting, service{func(ctx context.Context) error { return proxy.Run(ctx, volumes, healer.Route) }, proxy.Started()})
	}
	return driverAccess{serves: proxy.Serves, mounter: repair.ThroughDriver(driver, proxy.Requests), attach: attach}, nil
}

func (b *builder) addRegisteredDrivers(api *cluster) (driverAccess, error) {
	kubeletDir, err := filepath.Abs(b.opts.KubeletDir)
	if err != nil {
		return driverAccess{}, fmt.Errorf("--kubelet-dir: %w", err)
	}
	var answered topic[string]
	options := b.clientOptions(filepath.Join(kubeletDir, "plugins_registry"))
	options.OnAnswer = answered.publish
	drivers := clients.NewDrivers(options)
	b.cleanups = append(b.cleanups, drivers.Close)
	// A monitor that only reports leaves the drivers' sockets alone, until "heal" asks for one.
	if len(b.opts.Heal) > 0 {
		b.base = append(b.base, service{run: drivers.Run})
	}
	source := requests.Source{
		Client: api.client, Pods: api.pods, KubeletDir: kubeletDir, Capabilities: requests.AskDrivers(drivers), Policy: b.policy,
		Drivers: &requests.DriverReads{},
	}
	return driverAccess{
		mounter: repair.ThroughDriver(drivers, source.Requests),
		attach:  func(_ *registry.Volumes, healer *repair.Healer) { answered.subscribe(healer.DriverReturned) },
	}, nil
}
