package afterrepair

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// turn does what is due to one pod, while the ledger is locked. Its methods fail only if that cannot be written.
type turn struct {
	situation
	file ledgerFile
	opts Options

	// again is true if something is left to do, and failed if an act that was allowed could not be carried out.
	again, failed bool
	refusals      []refusal
}

type refusal struct {
	subject event.Volume
	why     string
}

func (t *turn) take() error {
	if err := t.checkValue(); err != nil {
		return err
	}
	for _, name := range t.ledger[t.pod.UID].beingStopped() {
		if err := t.finishRestart(name); err != nil {
			return err
		}
	}
	for _, p := range t.decide() {
		switch t.again = true; {
		case p.refusal != "":
			t.refusals = append(t.refusals, refusal{p.subject, p.refusal})
		case time.Now().After(p.notBefore):
			if err := t.begin(p); err != nil || p.action == restart { // that changes when the next may begin
				return err
			}
		}
	}
	return nil
}

// checkValue reports a wrong one as soon as the pod has a volume, so that its author hears of it before an outage.
func (t *turn) checkValue() error {
	var problem string
	if _, err := parse(t.pod.AfterRepair.Value); err != nil {
		problem = err.Error()
	}
	record := t.ledger[t.pod.UID]
	if problem == record.Rejected || (problem != "" && len(t.volumes) == 0) {
		return nil
	}
	record.Rejected = problem
	t.ledger[t.pod.UID] = record
	if err := t.file.write(t.ledger); err != nil || problem == "" {
		return err
	}
	v := t.volumes[0]
	m := v.Mounts[slices.IndexFunc(v.Mounts, func(m volume.Mount) bool { return m.Pod.UID == t.pod.UID })]
	t.opts.Events.Emit(event.AnnotationRejected{Volume: subjectOf(v, m, t.pod), Annotation: pods.AfterRepairAnnotation, Error: problem})
	return nil
}

func (t *turn) begin(p plan) error {
	unlock, err := t.opts.LockDriver(p.subject.Driver)
	if err != nil {
		t.fail(p.subject, p.container.Name, err)
		return nil
	}
	defer unlock()
	first, err := proc.FirstOf(t.pod.UID, p.container.ID)
	if err != nil {
		t.fail(p.subject, p.container.Name, err)
		return nil
	}

	now := time.Now()
	a := act{Phase: signaled, Process: first, Subject: p.subject, Repairs: p.repairs, Began: now, Ends: now}
	var report event.Event = event.ContainerSignaled{Volume: p.subject, Container: p.container.Name, Signal: string(p.signal)}
	if p.action == restart {
		const leastGrace = 2 * time.Second // as kubelet's
		grace := max(t.pod.AfterRepair.GracePeriod, leastGrace)
		a.Phase, a.Ends = stopping, now.Add(grace)
		report = event.ContainerStopping{Volume: p.subject, Container: p.container.Name, Signal: string(p.signal), GracePeriod: event.Duration(grace)}
	}
	// On record first: to many programs a second signal means "end at once".
	before := t.ledger[t.pod.UID].Acts[p.container.Name]
	t.ledger.set(t.pod.UID, p.container.Name, a)
	if err := t.file.write(t.ledger); err != nil {
		return err
	}
	if err := first.Signal(numberOf(p.signal)); err != nil {
		t.fail(p.subject, p.container.Name, err)
		t.ledger.set(t.pod.UID, p.container.Name, before)
		return t.file.write(t.ledger)
	}
	t.opts.Events.Emit(report)
	t.opts.RefreshPod(t.pod.UID)
	return nil
}

// finishRestart kills a container that outlasts its grace period, even if it has let go of the
// old mount or the annotation has changed: one that has half stopped may never serve again.
func (t *turn) finishRestart(name string) error {
	a := t.ledger[t.pod.UID].Acts[name]
	if !t.repairs(a.Subject.Driver) {
		return nil
	}
	if !errors.Is(a.Process.Signal(0), os.ErrProcessDone) && !t.killIfDue(name, a) {
		t.again = true
		return nil
	}
	a.Phase, a.Ends = stopped, time.Now()
	t.ledger.set(t.pod.UID, name, a)
	t.opts.RefreshPod(t.pod.UID)
	return t.file.write(t.ledger)
}

func (t *turn) killIfDue(name string, a act) (killed bool) {
	if time.Now().Before(a.Ends) {
		return false
	}
	if why := forbids(t.policy, t.pod.Namespace); why != "" {
		t.refusals = append(t.refusals, refusal{a.Subject, why})
		return false
	}
	// When the first process ends, the kernel or the runtime ends the container's others.
	if err := a.Process.Signal(unix.SIGKILL); err != nil {
		t.fail(a.Subject, name, err)
		return false
	}
	t.opts.Events.Emit(event.ContainerKilled{Volume: a.Subject, Container: name})
	return true
}

func (t *turn) fail(subject event.Volume, container string, err error) {
	if errors.Is(err, os.ErrProcessDone) { // the inventory is behind
		t.opts.RefreshPod(t.pod.UID)
		return
	}
	t.failed = true
	t.refusals = append(t.refusals, refusal{subject, fmt.Sprintf("container %s: %v", container, err)})
}
