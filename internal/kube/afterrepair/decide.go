package afterrepair

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/kube/pods"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// The least time between two acts on one container, and between two restarts on the node.
const (
	signalInterval      = 5 * time.Second
	restartInterval     = time.Minute
	nodeRestartInterval = time.Second
)

// situation is all that counts in deciding on one pod.
type situation struct {
	pod *pods.Pod
	// volumes holds all that it uses.
	volumes []volume.Volume
	ledger  ledger
	policy  repair.Policy
	repairs func(driver string) bool
}

// plan is an act that a container is owed.
type plan struct {
	action    action
	container pods.Container
	signal    corev1.Signal
	subject   event.Volume
	// repairs is as in act.
	repairs   map[string]time.Time
	notBefore time.Time
	// refusal says why it cannot be done as things stand.
	refusal string
}

// decide is a pure function. A container gets one plan, however many volumes it holds.
func (s situation) decide() (plans []plan) {
	asked, _ := parse(s.pod.AfterRepair.Value) // a wrong value asks for nothing
	if s.pod.Leaving || (asked.action != sendSignal && asked.action != restart) {
		return nil
	}
	for _, v := range s.volumes {
		for _, holder := range v.Holders {
			m, _ := v.MountAt(holder.Target)
			if m.Pod.UID != s.pod.UID || m.Pod.State == volume.PodLeaving || m.Pod.Fault.Cause != event.OpenFiles || !s.repairs(v.ID.Driver) {
				continue
			}
			container := s.container(holder.Container)
			last := s.ledger[s.pod.UID].Acts[container.Name]
			done, known := last.Repairs[holder.Target]
			if last.Process.Container == container.ID && known && done.Equal(holder.Replaced) {
				continue
			}
			if last.Process.Container == container.ID && last.Phase == stopping {
				continue
			}
			i := slices.IndexFunc(plans, func(p plan) bool { return p.container.ID == container.ID })
			if i < 0 {
				i, plans = len(plans), append(plans, s.planFor(asked, container, last))
				plans[i].subject = subjectOf(v, m, s.pod)
			}
			plans[i].repairs[holder.Target] = holder.Replaced
		}
	}
	return plans
}

// container returns one with no name if the pod's status has no such container running.
func (s situation) container(id string) pods.Container {
	for _, c := range s.pod.AfterRepair.Containers {
		if c.ID == id {
			return c
		}
	}
	return pods.Container{ID: id}
}

func (s situation) planFor(asked request, c pods.Container, last act) plan {
	p := plan{action: asked.action, container: c, signal: asked.signal, repairs: map[string]time.Time{}, notBefore: last.Began.Add(signalInterval)}
	if last.Process.Container == c.ID {
		maps.Copy(p.repairs, last.Repairs)
	}
	if asked.action == restart {
		p.signal = c.StopSignal
		p.notBefore = slices.MaxFunc([]time.Time{last.Began.Add(restartInterval), s.ledger.lastRestart().Add(nodeRestartInterval)}, time.Time.Compare)
	}
	switch forbidden, broken := forbids(s.policy, s.pod.Namespace), s.brokenVolume(); {
	case forbidden != "":
		p.refusal = forbidden
	case c.Name == "":
		p.refusal = "the files are held outside the containers and init containers that its status lists as running"
	case numberOf(p.signal) == 0:
		p.refusal = fmt.Sprintf("container %s has the unknown stop signal %q", c.Name, p.signal)
	case asked.action == restart && !c.AlwaysRestarted:
		p.refusal = fmt.Sprintf("kubelet might not start container %s again, since its restartPolicy is not Always", c.Name)
	case asked.action == restart && broken != "":
		p.refusal = fmt.Sprintf("container %s might not start again until volume %s works", c.Name, broken)
	}
	return p
}

// brokenVolume names a volume that kubelet could not give to a new container of the pod.
func (s situation) brokenVolume() string {
	for _, v := range s.volumes {
		for _, m := range v.Mounts {
			if m.Pod.UID == s.pod.UID && (m.Faulty() || slices.ContainsFunc(v.Binds, func(b volume.Bind) bool {
				return b.Target == m.Path && b.Container.ID == "" && b.Faulty() // kubelet's own, from which a subPath is mounted
			})) {
				return m.Name
			}
		}
	}
	return ""
}

// forbids says why the policy allows no act in a namespace, if it does not.
func forbids(policy repair.Policy, namespace string) string {
	switch {
	case policy.Paused:
		return "repairs are paused"
	case len(policy.Namespaces) > 0 && !slices.Contains(policy.Namespaces, namespace):
		return "its namespace is not among those of the configuration"
	default:
		return ""
	}
}

// unfinished reports whether an act is owed and allowed, is under way, or was complete less than settle ago.
func (s situation) unfinished(now time.Time, settle time.Duration) bool {
	for _, a := range s.ledger[s.pod.UID].Acts {
		if (a.Phase == stopping && s.repairs(a.Subject.Driver)) || now.Before(a.Ends.Add(settle)) {
			return true
		}
	}
	return slices.ContainsFunc(s.decide(), func(p plan) bool { return p.refusal == "" })
}

func subjectOf(v volume.Volume, m volume.Mount, p *pods.Pod) event.Volume {
	subject := v.Subject([]string{p.UID})
	subject.Namespaces, subject.PodNames = []string{p.Namespace}, []string{p.Namespace + "/" + p.Name}
	subject.Outage, subject.Reason = m.Pod.Fault.Outage, m.Pod.Fault.Reason
	return subject
}
