package terminal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/cli/control"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// HealOptions says which volume to repair.
type HealOptions struct {
	StateDir string
	// Volume is a handle, or else the name of a PersistentVolume. Driver, if set, narrows it down.
	Volume, Driver string
	DryRun         bool
}

// Heal has one of the node's monitors make one attempt now, or say what it would do.
func (t Terminal) Heal(ctx context.Context, opts HealOptions) error {
	monitors, _, err := t.findMonitors(ctx, opts.StateDir)
	if err != nil {
		return err
	}
	id, able, err := choose(monitors, opts)
	if err != nil {
		return err
	}
	var reply control.HealReply
	var asked control.Monitor
	for i, m := range able {
		next, err := m.Monitor.Heal(ctx, control.HealRequest{Volume: id, DryRun: opts.DryRun})
		if err != nil {
			return fmt.Errorf(`%w; a repair that has begun goes on, so see "csi-medic status"`, err)
		}
		// Another monitor may hold the driver's lock, or know the requests.
		passed := len(next.Steps) == 0 && (next.Cause == event.OtherHealer || next.Cause == event.NoRequest)
		if i == 0 || !passed || next.Cause == event.NoRequest {
			reply, asked = next, m.Monitor
		}
		if !passed {
			break
		}
	}
	if err := t.showHeal(id, reply, opts.DryRun); err != nil {
		return err
	}
	t.showFaultsLeft(ctx, asked, id)
	return nil
}

// showFaultsLeft keeps "works again" from being taken for an all-clear for every pod.
func (t Terminal) showFaultsLeft(ctx context.Context, m control.Monitor, id volume.ID) {
	status, err := m.Status(ctx)
	if err != nil {
		t.warnf(`%v; "csi-medic status" shows whether every pod can use the volume`, err)
	}
	for _, v := range status.Volumes {
		if v.ID == id && len(v.PodFaults) > 0 {
			t.printf("These pods cannot use it, and no remount will help them:")
			t.showPodFaults([]report.VolumeStatus{v}, time.Now())
		}
	}
}

// choose finds the volume, and the monitors that see it. Those come first that
// find it unhealthy, and among them a proxy, which can hold kubelet back.
func choose(monitors []running, opts HealOptions) (volume.ID, []running, error) {
	id, err := resolve(monitors, opts)
	if err != nil {
		return id, nil, err
	}
	rank := map[control.Monitor]int{}
	var able []running
	for _, m := range monitors {
		for _, v := range m.Reply.Volumes {
			if v.ID != id {
				continue
			}
			able = append(able, m)
			if v.Condition != volume.Unhealthy {
				rank[m.Monitor] += 2
			}
			if m.Reply.Proxy == "" {
				rank[m.Monitor]++
			}
		}
	}
	slices.SortStableFunc(able, func(a, b running) int { return cmp.Compare(rank[a.Monitor], rank[b.Monitor]) })
	return id, able, nil
}

func resolve(monitors []running, opts HealOptions) (volume.ID, error) {
	var byHandle, byName []volume.ID
	for _, m := range monitors {
		for _, v := range m.Reply.Volumes {
			switch {
			case opts.Driver != "" && v.Driver != opts.Driver:
			case v.Handle == opts.Volume && !slices.Contains(byHandle, v.ID):
				byHandle = append(byHandle, v.ID)
			case v.Name != "" && v.Name == opts.Volume && !slices.Contains(byName, v.ID):
				byName = append(byName, v.ID)
			}
		}
	}
	found := byHandle
	if len(found) == 0 {
		found = byName
	}
	switch len(found) {
	case 0:
		return volume.ID{}, fmt.Errorf(`no volume %q is on this node; "csi-medic status" lists them`, opts.Volume)
	case 1:
		return found[0], nil
	}
	var choices []string
	for _, id := range found {
		choices = append(choices, fmt.Sprintf("--driver %s %q", id.Driver, id.Handle))
	}
	return volume.ID{}, fmt.Errorf("%q could be several volumes; give one of: %s", opts.Volume, strings.Join(choices, ", "))
}

func (t Terminal) showHeal(id volume.ID, reply control.HealReply, dryRun bool) error {
	if reply.Unneeded {
		t.printf("Volume %s is not unhealthy. Nothing was done.", id.Handle)
		return nil
	}
	if len(reply.Steps) > 0 {
		t.printf("Steps for volume %s of %s:", id.Handle, id.Driver)
	}
	for i, step := range reply.Steps {
		t.printf("  %d. %s", i+1, step)
	}
	switch {
	case reply.Error != "" && dryRun:
		return fmt.Errorf("volume %s would not be repaired: %s", id.Handle, reply.Error)
	case reply.Error != "":
		return fmt.Errorf("volume %s was not repaired: %s", id.Handle, reply.Error)
	case dryRun:
		t.printf("This was a dry run. Nothing was done.")
	default:
		t.printf("Volume %s works again.", id.Handle)
	}
	return nil
}
