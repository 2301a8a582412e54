package doctor

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/csi-medic/csi-medic/internal/cli/survey"
	"github.com/csi-medic/csi-medic/internal/config"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// examineKubelet checks kubelet's directory, and returns its volumes.
func examineKubelet(ctx context.Context, opts Options) ([]Result, []volume.Volume) {
	const topic = "kubelet directory"
	volumes, err := survey.List(ctx, opts.KubeletDir)
	if err != nil {
		return plain(Finding{Fail, topic, err.Error(), "no volume is watched",
			"run as root, with kubelet's --root-dir as --kubelet-dir; in a pod, mount it at the same path"}), nil
	}
	return fixedBy(Values{Heal: opts.healValue()},
		well(topic, fmt.Sprintf("%s; CSI volumes: %d", opts.KubeletDir, len(volumes))), examinePropagation(opts.KubeletDir, opts.forRepair())), volumes
}

// examineConfig checks the configuration in the light of the node's volumes, if they could be listed, and returns it.
func examineConfig(path string, volumes []volume.Volume, listed bool) ([]Result, repair.Policy) {
	const topic = "configuration"
	if path == "" {
		return nil, repair.Policy{}
	}
	policy, err := config.Load(path)
	if err != nil {
		return plain(Finding{Fail, topic, err.Error(), "a monitor does not start, and one that runs keeps its old settings", "correct the file"}), repair.Policy{}
	}
	valid := well(topic, path+" is valid")
	if policy.Paused {
		valid = Finding{Warn, topic, path + ` is valid, and says "paused: true"`, "nothing is repaired", "take that out when the emergency is over"}
	}
	results := fixedBy(Values{Config: configValues{Paused: new(false)}}, valid)
	if listed {
		results = append(results, plain(assessFailover(policy.Failover, volumes)...)...)
	}
	return results, policy
}

func examinePropagation(kubeletDir string, forRepair Level) Finding {
	pods, _ := filepath.Abs(filepath.Join(kubeletDir, "pods"))
	pods, _ = filepath.EvalSymlinks(pods)       // the survey has just been there,
	table, _ := mount.ReadTable(mount.OwnTable) // and has read this
	var holder mount.Entry
	for _, stack := range table.Visible() {
		if _, below := mount.Below(stack.Path, pods); below && len(stack.Path) > len(holder.Path) {
			holder = stack.Entry
		}
	}
	return assessPropagation(holder, forRepair)
}

// assessPropagation takes the mount that holds kubelet's pods.
func assessPropagation(holder mount.Entry, forRepair Level) Finding {
	const (
		topic = "mount propagation"
		fix   = "mount kubelet's directory with mountPropagation: Bidirectional; on the host, make it shared with mount --make-rshared"
	)
	switch holder.Propagation() {
	case mount.Shared:
		return well(topic, holder.Path+" is shared")
	case mount.Slave:
		if holder.Shared { // on a node that is itself a container, kubelet may be among its peers
			forRepair = Warn
		}
		return Finding{forRepair, topic, holder.Path + " only receives mounts", "faults are reported, but a repair would not reach the host", fix}
	default:
		return Finding{Fail, topic, holder.Path + " is private", "new volumes are not seen, and old ones are kept from detaching", fix}
	}
}

// assessFailover gives each volume to the first rule that matches, as the healer does.
func assessFailover(rules []repair.Failover, volumes []volume.Volume) (findings []Finding) {
	const topic = "failover"
	for i, rule := range rules {
		matched, applied := 0, 0
		for _, v := range volumes {
			if rule.Matches(v.ID) {
				matched++
			}
			if slices.IndexFunc(rules, func(r repair.Failover) bool { return r.Matches(v.ID) }) == i {
				applied++
			}
		}
		name := fmt.Sprintf("failover[%d] (%s, %q)", i, rule.Driver, rule.Volumes)
		switch {
		case matched == 0:
			findings = append(findings, Finding{Warn, topic, name + " matches no volume on this node", "it makes nothing fail over here",
				`if such a volume runs here, compare the driver and the glob with the handles that "csi-medic check" lists`})
		case applied == 0:
			findings = append(findings, Finding{Warn, topic, name + " matches only volumes that an earlier rule takes", "its alternatives are never tried",
				"put the narrower rule first"})
		default:
			findings = append(findings, well(topic, fmt.Sprintf("%s applies; volumes: %d", name, applied)))
		}
	}
	return findings
}
