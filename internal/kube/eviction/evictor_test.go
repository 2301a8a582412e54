package eviction

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// bed is stepped by hand, so that a test can tell that nothing happened.
// Its volume starts with an outage that has not stalled.
type bed struct {
	*kubetest.Server
	*Evictor
	uids     []string
	policy   repair.Policy
	progress map[string]*repair.Progress // by handle
	writers  error
}

func newBed(t *testing.T, listed ...corev1.Pod) *bed {
	b := &bed{Server: kubetest.NewServer(t, listed...), progress: map[string]*repair.Progress{"handle": {Outage: "outage"}, "second": {Outage: "outage"}}}
	for _, p := range listed {
		b.uids = append(b.uids, p.Name)
	}
	b.Evictor = New(b.Client, b.Follow(t, b.NewPods()), Options{
		Interval: time.Hour, Retry: time.Minute, StateDir: t.TempDir(), Events: b.Emit,
		Repairs: func(driver string) bool { return driver == "driver" }, Policy: func() repair.Policy { return b.policy },
		Progress:     func(id volume.ID) repair.Progress { return *b.progress[id.Handle] },
		CheckWriters: func(context.Context, volume.Volume) error { return b.writers },
	})
	t.Cleanup(func() { b.Run(t.Context()) }) // which ends its queue
	b.fail(event.Stale)
	return b
}

func (b *bed) fail(reason event.Reason) { b.Notice(kubetest.Volume(reason, b.uids...)) }

func (b *bed) stall(cause event.Cause) {
	b.progress["handle"] = &repair.Progress{Outage: "outage", Stalled: true, Cause: cause}
}

func (b *bed) evictions(t *testing.T) []kubetest.Call {
	for _, uid := range b.uids {
		b.reconcile(t.Context(), uid)
	}
	return b.Answered("/eviction")
}

func restartFor(cause event.Cause) volume.PodFault {
	return volume.PodFault{Cause: cause, Since: time.Now(), RestartNeeded: true, Outage: "closed", Reason: event.Disconnected}
}

func TestEvictionForAStallIsHeldBack(t *testing.T) {
	cases := map[string]func(*bed){
		"paused":                func(b *bed) { b.policy.Paused = true },
		"namespace excluded":    func(b *bed) { b.policy.Namespaces = []string{"other"} },
		"driver not repaired":   func(b *bed) { b.opts.Repairs = func(string) bool { return false } },
		"only the staging path": func(b *bed) { b.Notice(kubetest.FaultyAtStaging("web")) },
		"recovered":             func(b *bed) { b.fail("") },
		"only unhealthy":        func(b *bed) { b.progress["handle"].Stalled = false },
		"an earlier outage's":   func(b *bed) { b.progress["handle"].Outage = "earlier" },
		"time to reopen its files": func(b *bed) {
			v := kubetest.Volume(event.Stale, "web", "other")
			v.Mounts[0].Health, v.Mounts[0].Pod.Fault = volume.Health{}, volume.PodFault{Cause: event.OpenFiles}
			b.Notice(v)
		},
	}
	for _, cause := range []event.Cause{
		event.PendingWrites, event.NamespaceExcluded, event.NotRepairable, event.OtherHealer, event.BlockBacked, event.HangGrace,
		event.ClientFenced, event.MountPending,
	} {
		cases[string(cause)] = func(b *bed) { b.stall(cause) }
	}
	for _, reason := range []event.Reason{event.Slow, event.ReadOnly, event.AccessDenied, event.Deleted, event.ProbeFileFailed, event.SubmountFailed} {
		cases[string(reason)] = func(b *bed) { b.fail(reason) }
	}
	for name, arrange := range cases {
		b := newBed(t, kubetest.Pod("web"))
		b.stall(event.AttemptsFail)
		arrange(b)
		assert.Empty(t, b.evictions(t), name)
	}
}

func TestEvictionForARestartIsHeldBack(t *testing.T) {
	during := func(b *bed, reason event.Reason) {
		v := kubetest.Volume(reason, "web")
		v.Mounts[0].Pod.Fault = restartFor(event.OpenFiles)
		b.Notice(v)
	}
	beside := func(b *bed, reason event.Reason) {
		v := kubetest.Volume(reason, "web")
		v.ID.Handle = "second"
		b.Notice(v)
	}
	for name, arrange := range map[string]func(*bed){
		"paused":                  func(b *bed) { b.policy.Paused = true },
		"driver not repaired":     func(b *bed) { b.opts.Repairs = func(string) bool { return false } },
		"within the grace":        func(b *bed) { b.Notice(kubetest.Impaired("web", volume.PodFault{Cause: event.OpenFiles})) },
		"the fault has ended":     func(b *bed) { b.fail("") },
		"the volume is deleted":   func(b *bed) { during(b, event.Deleted) },
		"a mount is pending":      func(b *bed) { during(b, event.NotMounted); b.progress["handle"].Cause = event.MountPending },
		"another one is fenced":   func(b *bed) { beside(b, event.AccessDenied); b.progress["second"].Cause = event.ClientFenced },
		"it writes to a hung one": func(b *bed) { beside(b, event.Unresponsive); b.writers = errors.New("process 7 writes") },
	} {
		b := newBed(t, kubetest.Pod("web"))
		b.Notice(kubetest.Impaired("web", restartFor(event.OpenFiles)))
		arrange(b)
		assert.Empty(t, b.evictions(t), name)
	}
}

func TestOnlyAControllersWillingPodIsEvicted(t *testing.T) {
	lone, mirror, unwilling := kubetest.Pod("lone"), kubetest.Pod("mirror"), kubetest.Pod("unwilling")
	lone.OwnerReferences, mirror.OwnerReferences[0].Kind, unwilling.Annotations = nil, "Node", map[string]string{pods.EvictAnnotation: "false"}
	b := newBed(t, lone, mirror, unwilling, kubetest.Pod("web"))
	b.stall(event.AttemptsFail)
	if calls := b.evictions(t); assert.Len(t, calls, 1) {
		assert.Equal(t, "POST /api/v1/namespaces/shop/pods/web/eviction", calls[0].Line)
		assert.Contains(t, calls[0].Body, `"deleteOptions":{"preconditions":{"uid":"web"}}`)
	}
	assert.Len(t, kubetest.Emitted[event.RepairSkipped](b.Server), 3)
}

func TestPodThatNeedsARestartIsEvictedOnceAfterItsOutage(t *testing.T) {
	for _, cause := range []event.Cause{event.Sandboxed, event.OpenFiles, event.PermissionsLost} {
		b := newBed(t, kubetest.Pod("web"))
		b.opts.Interval = 0
		b.Notice(kubetest.Impaired("web", restartFor(cause)))
		for range 2 {
			assert.Len(t, b.evictions(t), 1, cause)
		}
		assert.Equal(t, []event.PodEvicted{{Cause: cause, Volume: event.Volume{
			Driver: "driver", Handle: "handle", Pods: []string{"web"}, Reason: event.Disconnected, Outage: "closed",
			Namespaces: []string{"shop"}, PodNames: []string{"shop/web"},
		}}}, kubetest.Emitted[event.PodEvicted](b.Server))
	}
}

func TestPodThatNeedsARestartDoesNotWaitForAStall(t *testing.T) {
	b := newBed(t, kubetest.Pod("web"))
	v := kubetest.Volume(event.StaleBind, "web")
	v.Mounts[0].Pod.Fault = restartFor(event.KernelTooOld)
	b.Notice(v)
	assert.Len(t, b.evictions(t), 1)
}

func TestPodThatComesAfterTheStallIsNotEvictedInTurn(t *testing.T) {
	b := newBed(t, kubetest.Pod("first"), kubetest.Pod("successor"))
	b.opts.Interval = 0
	b.Notice(kubetest.Volume(event.Stale, "first"))
	b.stall(event.AttemptsFail)
	require.Len(t, b.evictions(t), 1)
	b.Notice(kubetest.Volume(event.Stale, "successor"))
	assert.Len(t, b.evictions(t), 1)
}

func TestBudgetIsWaitedForAndExplainedOnce(t *testing.T) {
	b := newBed(t, kubetest.Pod("web"))
	b.Refuse("eviction", http.StatusTooManyRequests)
	b.stall(event.AttemptsFail)
	for range 3 {
		assert.Empty(t, b.evictions(t))
	}
	assert.Len(t, kubetest.Emitted[event.RepairSkipped](b.Server), 1)
	b.Refuse("eviction", 0)
	assert.Len(t, b.evictions(t), 1)
	assert.Len(t, kubetest.Emitted[event.PodEvicted](b.Server), 1)
}

func TestWaitingPodIsTriedAgainWithoutNews(t *testing.T) {
	b := newBed(t, kubetest.Pod("web"))
	b.opts.Retry = time.Millisecond
	b.Refuse("eviction", http.StatusTooManyRequests)
	b.stall(event.AttemptsFail)
	kubetest.Run(t, b.Run)
	kubetest.Eventually(t, func() bool { return len(kubetest.Emitted[event.RepairSkipped](b.Server)) == 1 })
	b.Refuse("eviction", 0)
	b.Await(t, 1, "/eviction")
}

func TestIntervalHoldsAcrossRestarts(t *testing.T) {
	b := newBed(t, kubetest.Pod("a"), kubetest.Pod("b"))
	b.stall(event.AttemptsFail)
	assert.Len(t, b.evictions(t), 1)
	b.Evictor = New(b.client, b.pods, b.opts)
	b.fail(event.Stale)
	assert.Len(t, b.evictions(t), 1)
	b.opts.Interval = 0
	assert.Greater(t, len(b.evictions(t)), 1)
}

func TestWriterOnALivingMountIsNotEvicted(t *testing.T) {
	for _, reason := range []event.Reason{event.Unresponsive, event.Unreachable, event.IOError} {
		b := newBed(t, kubetest.Pod("web"))
		b.fail(reason)
		b.writers = errors.New("process 7 writes")
		b.stall(event.ServerDown)
		assert.Empty(t, b.evictions(t), reason)
		if skips := kubetest.Emitted[event.RepairSkipped](b.Server); assert.Len(t, skips, 1) {
			assert.Contains(t, skips[0].Detail, "process 7 writes")
		}
		b.writers = nil
		assert.Len(t, b.evictions(t), 1, reason)
	}
}

func TestRecoveryDuringTheSearchForWritersSparesThePod(t *testing.T) {
	b := newBed(t, kubetest.Pod("web"))
	b.fail(event.Unresponsive)
	b.opts.CheckWriters = func(context.Context, volume.Volume) error { b.fail(""); return nil }
	b.stall(event.AttemptsFail)
	assert.Empty(t, b.evictions(t))
}

func TestOptOutDuringTheSearchForWritersSparesThePod(t *testing.T) {
	b := newBed(t, kubetest.Pod("web"))
	b.fail(event.Unresponsive)
	b.opts.CheckWriters = func(context.Context, volume.Volume) error {
		web := kubetest.Pod("web")
		web.Annotations = map[string]string{pods.EvictAnnotation: "false"}
		b.Changes <- &web
		kubetest.Eventually(t, func() bool { return b.pods.Get("web").OptedOut })
		return nil
	}
	b.stall(event.AttemptsFail)
	assert.Empty(t, b.evictions(t))
}

func TestPodThatAlwaysFailsDoesNotStarveOthers(t *testing.T) {
	b := newBed(t, kubetest.Pod("a"), kubetest.Pod("b"))
	b.Refuse("pods/a/eviction", http.StatusInternalServerError)
	b.stall(event.AttemptsFail)
	assert.Empty(t, b.evictions(t))
	b.last = b.last.Add(-b.opts.Interval)
	assert.Len(t, b.evictions(t), 1)
}

func TestHiddenPodIsSparedOnceItsContainersRestart(t *testing.T) {
	b := newBed(t, kubetest.StartedAt(kubetest.Pod("web"), time.Now().Add(time.Minute)))
	b.Notice(kubetest.Impaired("web", restartFor(event.ContainersHidden)))
	assert.Empty(t, b.evictions(t))
	b.fail("")
	assert.False(t, b.reconcile(t.Context(), "web"))
	assert.Empty(t, b.candidates)
}
