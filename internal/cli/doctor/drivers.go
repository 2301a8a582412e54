package doctor

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
)

const (
	repairTopic = "repair"
	// rehearsalLimit is ample for a full node at the client's rate limit.
	rehearsalLimit = 90 * time.Second
	atOnce         = 16
)

// driver is what was found out about one driver's volumes.
type driver struct {
	name string
	// volumes leaves out those that are on block devices, which blockBacked counts.
	volumes     []*rehearsal
	blockBacked int
	addresses   []*address
	// socketDir is set if its socket cannot be seen from here.
	socketDir string
}

// address is a server's, which a repair tries before it detaches a hung mount.
type address struct {
	hostPort string
	// alternative is false for the server that a volume is mounted from.
	alternative bool
	reach       reach
	err         error
}

// assessUnused keeps a misspelt driver, or a node that has none of its volumes, from passing in silence.
func assessUnused(heal []string, drivers []*driver) (findings []Finding) {
	for _, name := range set(heal) {
		if !slices.ContainsFunc(drivers, func(d *driver) bool { return names([]string{name}, d.name) }) {
			findings = append(findings, Finding{Warn, repairTopic, name + ": no pod on this node uses a volume of it",
				"whether a repair would work is not known", "check its name in --heal, and run doctor on a node that has such a pod"})
		}
	}
	return findings
}

// examineDrivers says for each driver that has a volume on the node whether a repair would work.
func examineDrivers(ctx context.Context, opts Options, drivers []*driver, policy repair.Policy, nodeIsFit bool) []Result {
	if len(drivers) == 0 {
		return nil
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithTimeout(ctx, rehearsalLimit)
	defer cancel()

	try := rehearse(func(_ context.Context, r *rehearsal) { r.err = errNoSource })
	if opts.CSIAddress != "" {
		var name string
		var err error
		if try, name, err = fromProxy(ctx, opts.CSIAddress, opts.StateDir); err != nil {
			return plain(Finding{opts.forRepair(), repairTopic, err.Error(), "nothing is repaired", "check the driver's container, and --csi-address"})
		}
		drivers = slices.DeleteFunc(drivers, func(d *driver) bool { return d.name != name })
	} else if client, err := opts.Connect(); err == nil {
		try = fromAPI(ctx, &running, client, opts.KubeletDir, policy)
	} else if !errors.Is(err, kube.ErrNoCluster) {
		try = func(_ context.Context, r *rehearsal) { r.err = err }
	}

	var finding errgroup.Group
	finding.SetLimit(atOnce)
	for _, d := range drivers {
		if opts.leftToSidecar(d.name) {
			continue
		}
		for _, r := range d.volumes {
			finding.Go(func() error { try(ctx, r); return nil })
		}
		for _, a := range d.addresses {
			finding.Go(func() error { a.reach, a.err = tryAddress(ctx, a.hostPort); return nil })
		}
	}
	_ = finding.Wait() // each has kept its error
	inUse := findSocketDirs(ctx, opts.KubeletDir, drivers)
	return assessDrivers(drivers, inUse, opts, policy, nodeIsFit)
}

// findSocketDirs sets socketDir for the silent drivers, and returns the directories that their fix must keep.
func findSocketDirs(ctx context.Context, kubeletDir string, drivers []*driver) (inUse []string) {
	var hidden map[string]string
	for _, d := range drivers {
		if slices.ContainsFunc(d.volumes, (*rehearsal).driverIsSilent) {
			if hidden == nil {
				hidden, inUse = outsideSockets(ctx, kubeletDir)
			}
			d.socketDir = hidden[d.name]
		}
	}
	return inUse
}

// byDriver leaves out the volumes that no pod uses, which are never repaired.
func byDriver(volumes []volume.Volume, policy repair.Policy) []*driver {
	byName := map[string]*driver{}
	for _, v := range volumes {
		if len(v.Pods()) == 0 || v.ID.Driver == volume.UnknownDriver {
			continue
		}
		d := byName[v.ID.Driver]
		if d == nil {
			d = &driver{name: v.ID.Driver}
			byName[d.name] = d
		}
		if slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool { return m.BlockBacked }) {
			d.blockBacked++
			continue
		}
		d.volumes = append(d.volumes, &rehearsal{Volume: v})
		if policy.Mode(d.name) == repair.Containers {
			continue
		}
		if i := slices.IndexFunc(policy.Failover, func(rule repair.Failover) bool { return rule.Matches(v.ID) }); i >= 0 {
			for _, alternative := range policy.Failover[i].Alternatives {
				d.addAddress(alternative.Address, true)
			}
		}
		d.addAddress(v.Subject(nil).Server, false)
	}
	var drivers []*driver
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		drivers = append(drivers, byName[name])
	}
	return drivers
}

func (d *driver) addAddress(hostPort string, alternative bool) {
	if hostPort != "" && !mount.IsTunnel(hostPort) && !slices.ContainsFunc(d.addresses, func(a *address) bool { return a.hostPort == hostPort }) {
		d.addresses = append(d.addresses, &address{hostPort: hostPort, alternative: alternative})
	}
}

func (r *rehearsal) driverIsSilent() bool {
	_, silent := errors.AsType[silentDriver](r.err)
	return silent
}
