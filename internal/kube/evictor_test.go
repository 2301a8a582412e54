package kube

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// evictorBed is stepped by hand, so that a test can tell that nothing happened.
type evictorBed struct {
	*server
	*Evictor
	policy   repair.Policy
	progress repair.Progress
	volume   registry.Volume
	subject  event.Volume
	writers  error
}

func newEvictorBed(t *testing.T, pods ...corev1.Pod) *evictorBed {
	var uids []string
	for _, p := range pods {
		uids = append(uids, p.Name)
	}
	b := &evictorBed{server: newServer(t, pods...), volume: volumeOf(event.Stale, uids...)}
	b.subject = b.volume.Subject(uids)
	b.Evictor = NewEvictor(b.follow(t, b.newPods()), EvictorOptions{
		Interval: time.Hour, StateDir: t.TempDir(), Events: b.emit,
		Heals: func(driver string) bool { return driver == "driver" }, Policy: func() repair.Policy { return b.policy },
		Volume:       func(registry.VolumeID) (registry.Volume, bool) { return b.volume, true },
		Progress:     func(registry.VolumeID) repair.Progress { return b.progress },
		CheckWriters: func(context.Context, registry.Volume) error { return b.writers },
	})
	return b
}

func (b *evictorBed) stall() {
	b.Observe(event.RecoveryStalled{Volume: b.subject, Cause: event.AttemptsFail})
}

func (b *evictorBed) evictions(t *testing.T) []call {
	b.sweep(t.Context())
	return b.answered("/eviction")
}

func TestEvictionIsHeldBack(t *testing.T) {
	for name, arrange := range map[string]func(*evictorBed){
		"paused":                func(b *evictorBed) { b.stall(); b.policy.Paused = true },
		"namespace excluded":    func(b *evictorBed) { b.stall(); b.policy.Namespaces = []string{"other"} },
		"driver not healed":     func(b *evictorBed) { b.subject.Driver = "other"; b.stall() },
		"pending writes":        func(b *evictorBed) { b.Observe(event.RecoveryStalled{Volume: b.subject, Cause: event.PendingWrites}) },
		"pending writes since":  func(b *evictorBed) { b.stall(); b.progress.Cause = event.PendingWrites },
		"not repairable":        func(b *evictorBed) { b.stall(); b.progress.Cause = event.NotRepairable },
		"other healer":          func(b *evictorBed) { b.stall(); b.progress.Cause = event.OtherHealer },
		"block backed":          func(b *evictorBed) { b.stall(); b.progress.Cause = event.BlockBacked },
		"hang grace":            func(b *evictorBed) { b.stall(); b.progress.Cause = event.HangGrace },
		"only slow since":       func(b *evictorBed) { b.stall(); b.volume = volumeOf(event.Slow, "web") },
		"only the staging path": func(b *evictorBed) { b.stall(); b.volume = faultyAtStaging("web") },
		"recovered":             func(b *evictorBed) { b.stall(); b.Observe(event.VolumeRecovered{Volume: b.subject}) },
		"only unhealthy":        func(b *evictorBed) { b.Observe(event.VolumeUnhealthy{Volume: b.subject}) },
	} {
		b := newEvictorBed(t, podWith("web"))
		arrange(b)
		assert.Empty(t, b.evictions(t), name)
	}
}

func TestOnlyAControllersWillingPodIsEvicted(t *testing.T) {
	bare, mirror, unwilling := podWith("bare"), podWith("mirror"), podWith("unwilling")
	bare.OwnerReferences, mirror.OwnerReferences[0].Kind, unwilling.Annotations = nil, "Node", map[string]string{EvictAnnotation: "false"}
	b := newEvictorBed(t, bare, mirror, unwilling, podWith("web"))
	b.stall()
	if calls := b.evictions(t); assert.Len(t, calls, 1) {
		assert.Equal(t, "POST /api/v1/namespaces/shop/pods/web/eviction", calls[0].line)
		assert.Contains(t, calls[0].body, `"deleteOptions":{"preconditions":{"uid":"web"}}`)
	}
	assert.Len(t, emitted[event.RepairSkipped](b.server), 3)
}

func TestStrandedPodIsEvictedAfterItsOutage(t *testing.T) {
	b := newEvictorBed(t, podWith("web"))
	b.Observe(event.PodRestartNeeded{Volume: b.subject, Cause: event.Sandboxed})
	b.Observe(event.VolumeRecovered{Volume: b.subject})
	b.volume = volumeOf("", "web")
	assert.Len(t, b.evictions(t), 1)
}

func TestBudgetIsWaitedForAndExplainedOnce(t *testing.T) {
	b := newEvictorBed(t, podWith("web"))
	b.refuse("eviction", http.StatusTooManyRequests)
	b.stall()
	for range 3 {
		assert.Empty(t, b.evictions(t))
	}
	assert.Len(t, emitted[event.RepairSkipped](b.server), 1)
	b.refuse("eviction", 0)
	assert.Len(t, b.evictions(t), 1)
	assert.Len(t, emitted[event.PodEvicted](b.server), 1)
}

func TestIntervalHoldsAcrossRestarts(t *testing.T) {
	b := newEvictorBed(t, podWith("a"), podWith("b"))
	b.stall()
	assert.Len(t, b.evictions(t), 1)
	b.Evictor = NewEvictor(b.Evictor.pods, b.opts)
	b.stall()
	assert.Len(t, b.evictions(t), 1)
	b.opts.Interval = 0
	assert.Greater(t, len(b.evictions(t)), 1)
}

func faultyAtStaging(pod string) registry.Volume {
	v := volumeOf(event.NotMounted, pod)
	v.Mounts[0].Health = registry.Health{}
	v.Mounts = append([]registry.Mount{{Kind: registry.Staging, Path: "/globalmount", Health: v.Health}}, v.Mounts...)
	return v
}

func TestWriterOnALivingMountIsNotEvicted(t *testing.T) {
	for _, reason := range []event.Reason{event.Unresponsive, event.Unreachable, event.IOError} {
		b := newEvictorBed(t, podWith("web"))
		b.volume, b.writers = volumeOf(reason, "web"), errors.New("process 7 writes")
		b.Observe(event.RecoveryStalled{Volume: b.subject, Cause: event.ServerDown})
		assert.Empty(t, b.evictions(t), reason)
		if skips := emitted[event.RepairSkipped](b.server); assert.Len(t, skips, 1) {
			assert.Contains(t, skips[0].Detail, "process 7 writes")
		}
		b.writers = nil
		assert.Len(t, b.evictions(t), 1, reason)
	}
}

func TestRecoveryDuringTheSearchForWritersSparesThePod(t *testing.T) {
	b := newEvictorBed(t, podWith("web"))
	b.volume = volumeOf(event.Unresponsive, "web")
	b.opts.CheckWriters = func(context.Context, registry.Volume) error { b.volume = volumeOf("", "web"); return nil }
	b.stall()
	assert.Empty(t, b.evictions(t))
}

func TestOptOutDuringTheSearchForWritersSparesThePod(t *testing.T) {
	web := podWith("web")
	b := newEvictorBed(t, web)
	b.volume = volumeOf(event.Unresponsive, "web")
	b.opts.CheckWriters = func(context.Context, registry.Volume) error {
		web.Annotations = map[string]string{EvictAnnotation: "false"}
		return podStore{b.Evictor.pods}.Update(&web)
	}
	b.stall()
	assert.Empty(t, b.evictions(t))
}

func TestPodThatAlwaysFailsDoesNotStarveOthers(t *testing.T) {
	b := newEvictorBed(t, podWith("a"), podWith("b"))
	b.refuse("pods/a/eviction", http.StatusInternalServerError)
	b.stall()
	assert.Empty(t, b.evictions(t))
	b.last = time.Time{}
	assert.Len(t, b.evictions(t), 1)
}

func TestStrandedPodIsSparedOnceItsContainersRestart(t *testing.T) {
	b := newEvictorBed(t, startedAt(podWith("web"), time.Now().Add(time.Minute)))
	b.Observe(event.PodRestartNeeded{Volume: b.subject, Cause: event.ContainersHidden})
	assert.Empty(t, b.evictions(t))
	assert.Empty(t, b.pending)
}
