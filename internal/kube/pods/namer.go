package pods

import (
	"context"
	"sync"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/queue"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// Namer names the pods and claims of healthy volumes too, and never waits. Only for a pod with
// several claims must it ask which one a volume is: once, in the background.
type Namer struct {
	pods  *Cache
	queue *queue.Queue[use]

	mu sync.Mutex
	// claims is by a pod's UID and then by PersistentVolume. The name is empty until the answer has come.
	claims map[string]map[string]string
}

type use struct{ uid, persistentVolume string }

// NewNamer must be called before the cache runs.
func NewNamer(cache *Cache) *Namer {
	n := &Namer{pods: cache, queue: queue.New[use](), claims: map[string]map[string]string{}}
	cache.Subscribe(n.forgetIfGone)
	return n
}

func (n *Namer) forgetIfGone(uid string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.pods.Get(uid) == nil {
		delete(n.claims, uid)
	}
}

// Notice is for registry.Volumes.Subscribe. It has the names ready before anyone wants them.
func (n *Namer) Notice(v volume.Volume) {
	for _, m := range v.Mounts {
		n.Names(m)
	}
}

// Names returns what is known now of a target path's pod and claim.
func (n *Namer) Names(target volume.Mount) volume.Names {
	n.mu.Lock()
	defer n.mu.Unlock()
	found := n.pods.Get(target.Pod.UID)
	if found == nil {
		return volume.Names{}
	}
	names, complete := found.names(target)
	if complete {
		return names
	}
	if n.claims[found.UID] == nil {
		n.claims[found.UID] = map[string]string{}
	}
	var asked bool
	if names.Claim, asked = n.claims[found.UID][target.Name]; !asked {
		n.claims[found.UID][target.Name] = ""
		n.queue.Add(use{found.UID, target.Name})
	}
	return names
}

// Run asks for claims until ctx ends.
func (n *Namer) Run(ctx context.Context) {
	n.queue.Run(ctx, func(u use) error {
		found := n.pods.Get(u.uid)
		if found == nil {
			return nil
		}
		claim, err := n.pods.ClaimOf(ctx, u.persistentVolume)
		if kube.Refused(err) {
			return nil
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		if claims := n.claims[u.uid]; claims != nil && claim.Namespace == found.Namespace {
			claims[u.persistentVolume] = claim.Name
		}
		return err
	})
}
