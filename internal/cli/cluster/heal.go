package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/kube/remote"
	"github.com/csi-medic/csi-medic/internal/report/summary"
)

// listedVolume is what choosing a volume needs of "csi-medic status -o json".
type listedVolume struct {
	Driver, Handle, Name string
	Condition            summary.Condition
	Pods                 []string
	// Users is missing from the first release's.
	Users []summary.User
}

// Heal makes one attempt at a claim's volume, at each of a pod's, or at each of a node's that is unhealthy.
// It takes one node at a time, so that an interrupt leaves the others untouched.
func (c Commands) Heal(ctx context.Context, name string, dryRun bool) error {
	t, err := c.find(ctx, name)
	if err != nil {
		return err
	}
	return c.onEachNode(t, 1, func(m remote.Monitor, s display.Screen) error {
		volumes, err := c.volumesOf(ctx, t, m, s)
		switch {
		case err != nil:
			return err
		case len(volumes) == 0 && t.kind != nodeKind:
			return fmt.Errorf("its monitor sees no CSI volume of %s", t)
		case len(volumes) == 0:
			s.Printf("No volume is unhealthy. Nothing was done.")
		}
		var failure error
		for _, v := range volumes {
			err := c.Client.Exec(ctx, m, s.Out, s.Err, "heal", fmt.Sprint("--dry-run=", dryRun), "--driver="+v.Driver, "--", v.Handle)
			if err != nil && !errors.Is(err, remote.ErrExit) {
				return fmt.Errorf("%w; a repair that has begun goes on", err)
			}
			failure = cmp.Or(failure, err)
		}
		return failure
	})
}

func (c Commands) volumesOf(ctx context.Context, t target, m remote.Monitor, s display.Screen) (volumes []listedVolume, err error) {
	var text transcript
	if err := c.execInTime(ctx, m, display.Screen{Out: &text, Err: s.Err}, "status", "--output=json"); err != nil {
		return nil, err
	}
	var status struct {
		Monitors []struct{ Volumes []listedVolume }
	}
	if err := json.Unmarshal([]byte(text.String()), &status); err != nil {
		return nil, fmt.Errorf("reading the status of %s: %w", m, err)
	}
	for _, monitor := range status.Monitors {
		for _, v := range monitor.Volumes {
			same := func(other listedVolume) bool { return other.Driver == v.Driver && other.Handle == v.Handle }
			if t.covers(v) && !slices.ContainsFunc(volumes, same) {
				volumes = append(volumes, v)
			}
		}
	}
	return volumes, nil
}

// covers matches a claim by its pods too, since any pod can name an inline volume like a PersistentVolume.
func (t target) covers(v listedVolume) bool {
	if t.kind == nodeKind {
		return v.Condition == summary.Unhealthy
	}
	users := v.Users
	if users == nil {
		for _, uid := range v.Pods {
			users = append(users, summary.User{UID: uid, PersistentVolume: v.Name})
		}
	}
	return slices.ContainsFunc(users, func(u summary.User) bool {
		return slices.Contains(t.pods, u.UID) && (t.kind == podKind || u.PersistentVolume == t.persistentVolume)
	})
}
