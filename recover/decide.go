package recover

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// situation is all that decide may know.
type situation struct {
	volume volume.Volume
	policy Policy
	// allowed is true if the operator asked for this volume to be repaired.
	allowed bool
	// selfRepairing is true if the driver has been found to repair the host itself.
	selfRepairing bool
	// resumed is true if an earlier attempt found the volume not to be block-backed.
	resumed   bool
	hangGrace time.Duration
	now       time.Time
	// calls holds those of kubelet's that a repair does not wait for. Their paths are kubelet's.
	calls   []registry.OverdueCall
	servers servers
	// aside holds what the earlier attempts of this round have dealt with.
	aside setAside
	// refusal is set while nothing is mounted, because the credentials were refused.
	refusal *Skip
}

// decide is the whole policy of repair, as a pure function.
func decide(s situation) (d decision) {
	if s.volume.Condition != volume.Unhealthy {
		return d
	}
	if d.skip = s.veto(); d.skip != nil {
		return d
	}
	usable := map[string]volume.Mount{} // paths that can be copied, or will be fit for it
	for _, m := range s.volume.Mounts {
		var skip *Skip
		switch busy := s.busy(m.Path); {
		case m.Pod.State == volume.PodLeaving:
			if s.volume.HealthAt(m.Path).Faulty() {
				skip = skipf(event.PodTerminating, "pod %s is going away", s.volume.PodName(m.Pod.UID))
				if busy != nil {
					skip.Detail += ", and " + busy.Detail
				}
			}
		case busy != nil && (m.Kind == volume.Target || m.Faulty()):
			if m.Unknown || s.volume.HealthAt(m.Path).Faulty() {
				skip = busy
			}
		case !m.Faulty():
			usable[m.Path] = m
		default:
			if skip = s.objection(m); skip == nil && len(d.remount) > 0 && !s.together(m, d.remount[0]) {
				d.otherServers = true
				continue
			} else if skip == nil {
				d.remount = append(d.remount, m)
			}
			if skip == nil || rootAnswers(m) {
				usable[m.Path] = m
			}
		}
		if skip != nil && m.Kind == volume.Staging && s.mode() == Remount {
			return decision{skip: skip} // every target path comes from there
		}
		d.leave(skip)
	}
	if len(d.remount) > 0 && d.remount[0].Kind == volume.Staging {
		if len(usable) == 1 {
			return decision{skip: cmp.Or(d.skip, skipf(event.PodTerminating, "no pod needs the volume"))}
		}
		if skip := s.considerSurvivors(&d); skip != nil {
			return decision{skip: skip}
		}
	}
	for _, bind := range s.volume.Binds {
		if source, ok := usable[sourceOf(s.volume, bind).Target]; ok {
			s.considerBind(&d, bind, source)
		}
	}
	// After the staging path come the pods whose containers wait for it.
	rank := func(m volume.Mount) int {
		switch {
		case m.Kind == volume.Staging:
			return 0
		case slices.ContainsFunc(d.rebind, func(b volume.Bind) bool { return b.Target == m.Path }):
			return 1
		default:
			return 2
		}
	}
	slices.SortStableFunc(d.remount, func(a, b volume.Mount) int { return rank(a) - rank(b) })
	return d
}

// busy says why a path is kubelet's for now.
func (s situation) busy(path string) *Skip {
	for _, call := range s.calls {
		if call.Path == path {
			verb := map[volume.MountKind]string{volume.Staging: "stage", volume.Target: "publish"}[call.Kind]
			if call.Teardown {
				verb = "un" + verb
			}
			return skipf(event.KubeletCall, "the driver has not answered kubelet's call of %s to %s %s", call.Began.UTC().Format(time.RFC3339), verb, path)
		}
	}
	return nil
}

// together reports whether two mounts come from the same server.
func (s situation) together(a, b volume.Mount) bool { return s.servers[a.Path].Is(s.servers[b.Path]) }

// considerSurvivors is for a decision that makes the staging mount again, and leaves target paths on the filesystem that it had.
// If the staging path has merely lost its mount, that filesystem is put back there: a second would split the volume.
func (s situation) considerSurvivors(d *decision) *Skip {
	var whole, survivor string
	for _, m := range s.volume.Mounts {
		if m.StagedAt == "" || m.Layers == 0 || d.remounts(m.Path) || (m.Reason == event.NotMounted || watcher.Result{Reason: m.Reason}.Dead()) {
			continue
		}
		if s.aside.device(m.Device) != nil && m.Reason == event.StaleBind && d.remount[0].Reason != event.NotMounted {
			continue // it has been split off already, and stays where it is
		}
		if survivor = m.Path; m.StagedAt == "." && !m.ReadOnly && rootAnswers(m) && !m.Unmounting {
			whole = m.Path
		}
		d.following = append(d.following, m.Device)
	}
	switch {
	case survivor == "" || d.remount[0].Reason != event.NotMounted:
	case whole != "":
		d.restageFrom, d.following = whole, nil
	default:
		return skipf(event.NotRepairable, "%s is still on the filesystem that was staged, and staging again would split the volume; restart its pod", survivor)
	}
	for _, device := range d.following {
		if skip := s.aside.device(device); skip != nil {
			return skip
		}
	}
	return nil
}

// considerBind adds a bind to the decision if it is to get a copy of source.
func (s situation) considerBind(d *decision, bind volume.Bind, source volume.Mount) {
	remounted := d.remounts(source.Path)
	switch skip := s.withinGrace(bind.Health); {
	case bind.Reason != event.StaleBind && (!bind.Faulty() || (!remounted && bind.Device == source.Device)):
	case skip != nil:
		d.leave(skip)
	// A tmpfs never dies, so the old one has the files. The Secrets Store driver mounts the new one, and then asks its provider.
	case source.Type == "tmpfs" && !bind.Dead && remounted: // decided once the new one can be seen
	case source.Empty && !bind.Dead:
		d.leave(skipf(event.LeftToDriver, "the new tmpfs at %s is empty; containers keep the old one until the driver has filled it", source.Path))
	case source.Type == "tmpfs" && !bind.Dead && bind.Device != source.Device && s.mayHoldOwnFiles(bind, source):
		d.leave(skipf(event.NotRepairable, "%s in pod %s is the only copy of what was written to the old tmpfs; save that, and restart the pod", bind.Path, s.volume.PodName(bind.Pod)))
	default:
		// Another directory of the filesystem in use has no write that could be lost.
		bind.Dead = bind.Dead || (!remounted && bind.Device == source.Device)
		if skip := s.aside.device(bind.Device); skip != nil && !bind.Dead {
			d.leave(skip)
		} else {
			d.rebind = append(d.rebind, bind)
		}
	}
}

// mayHoldOwnFiles reports whether an old tmpfs may have files of the application's, which the new one lacks. It is
// taken not to if the bind is read-only, or if nobody but the driver can have filled the new one.
func (s situation) mayHoldOwnFiles(bind volume.Bind, source volume.Mount) bool {
	return !mount.HasOption(bind.Options, "ro") &&
		(source.StagedAt != "" || slices.ContainsFunc(s.volume.Binds, func(b volume.Bind) bool { return b.Device == source.Device }))
}

// rootAnswers reports whether the mount itself is in order, whatever lies in it.
func rootAnswers(m volume.Mount) bool {
	return !m.Faulty() || m.Reason == event.ProbeFileFailed || m.Reason == event.SubmountFailed
}

// veto says why nothing at all may be done to the volume.
func (s situation) veto() *Skip {
	switch {
	case !s.allowed:
		return skipf(event.ReportOnly, "driver %s is not named in --heal", s.volume.ID.Driver)
	case s.policy.Paused:
		return skipf(event.Paused, "repairs are paused")
	case s.volume.ID.Driver == volume.UnknownDriver:
		return skipf(event.NoRequest, "the mount has no usable vol_data.json, so its driver and handle are not known")
	case s.volume.StateError != nil:
		return skipf(event.StateUnusable, "%v", s.volume.StateError)
	case slices.ContainsFunc(s.volume.Mounts, func(m volume.Mount) bool { return m.BlockBacked }):
		return skipf(event.BlockBacked, "the filesystem is on a block device, which staging again could format")
	case !s.resumed && !slices.ContainsFunc(s.volume.Mounts, func(m volume.Mount) bool { return m.Type != "" }):
		return skipf(event.BlockBacked, "the volume was never seen mounted, so it may be on a block device")
	}
	for _, m := range s.volume.Mounts {
		if m.Kind == volume.Staging || len(s.policy.Namespaces) == 0 || slices.Contains(s.policy.Namespaces, m.Pod.Namespace) {
			continue
		}
		if m.Pod.Namespace == "" {
			return skipf(event.NamespaceExcluded, "the namespace of pod %s is not known, and the configuration lists namespaces", m.Pod.UID)
		}
		return skipf(event.NamespaceExcluded, "namespace %s is not among those in the configuration", m.Pod.Namespace)
	}
	return nil
}

// objection says why a faulty mount may not be made again.
func (s situation) objection(m volume.Mount) *Skip {
	switch {
	case fenced(m) && !s.policy.Drivers[s.volume.ID.Driver].RemountFenced:
		return skipf(event.ClientFenced, "the CephFS cluster has evicted this client, perhaps on purpose; remountFenced allows a new mount")
	case m.Type == "tmpfs" && m.Reason == event.StaleBind && !m.Empty:
		return skipf(event.NotRepairable, "%s is the only copy of what was written to the old tmpfs; save that, and restart the pod", m.Path)
	case m.Reason == event.Deleted:
		return skipf(event.NotRepairable, "the volume's directory has been deleted, and a driver might make an empty one; restore it on the server")
	case rootAnswers(m), m.Reason == event.Slow, m.Reason == event.ReadOnly, m.Reason == event.AccessDenied && !fenced(m):
		return skipf(event.NotRepairable, "a volume whose fault is %s is alive, and a remount would not help it", m.Reason)
	case s.mode() == Containers:
		return skipf(event.LeftToDriver, "the driver repairs the host itself; containers follow once it has")
	case m.Linked:
		return skipf(event.TargetIsLink, "%s is a link to a mount elsewhere, which is not ours to replace", m.Path)
	case serverLost(m): // a server's mounts leave it together, or the last could come back to it alone
		for _, other := range s.volume.Mounts {
			if other.Pod.State != volume.PodLeaving && other.HungSince.After(m.HungSince) && s.together(m, other) {
				m.HungSince = other.HungSince
			}
		}
	case m.Reason == event.NotMounted && len(s.aside) > 0: // a call to mount it from a silent server would only hang
		for _, other := range s.volume.Mounts {
			if skip := s.aside.mount(other); skip != nil && serverLost(other) && other.Server != "" && s.together(m, other) {
				return skip
			}
		}
	}
	return cmp.Or(s.withinGrace(m.Health), s.aside.mount(m), s.refusal)
}

func (s situation) withinGrace(h volume.Health) *Skip {
	if end := h.HungSince.Add(s.hangGrace); !h.HungSince.IsZero() && s.now.Before(end) {
		return &Skip{Cause: event.HangGrace, Detail: fmt.Sprintf("a hang is given %v to end by itself", s.hangGrace), until: end}
	}
	return nil
}

func (s situation) mode() Mode {
	if s.selfRepairing {
		return Containers
	}
	return cmp.Or(s.policy.Mode(s.volume.ID.Driver), Remount)
}

// serverLost reports whether the mount's trouble is that its server does not answer.
func serverLost(m volume.Mount) bool {
	return m.Reason == event.Unresponsive || m.Reason == event.Unreachable
}

// fenced reports whether the mount is a kernel CephFS client that has been evicted. It then gives EACCES or ESHUTDOWN, for good.
func fenced(m volume.Mount) bool {
	return m.Type == "ceph" && (m.Reason == event.AccessDenied || m.Reason == event.Disconnected)
}
