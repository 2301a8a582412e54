package driver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
)

// stackFresh stacks a fresh mount on each of a volume's mounts, and takes none away.
func (s *nodeServer) stackFresh(volumeID string) error {
	unlock, err := s.lock(volumeID, "")
	if err != nil {
		return err
	}
	defer unlock()

	s.mu.Lock()
	placements := slices.Collect(maps.Values(s.memory))
	s.mu.Unlock()
	placements = slices.DeleteFunc(placements, func(p placement) bool { return p.volumeID != volumeID })
	if len(placements) == 0 {
		return fmt.Errorf("stacking mounts of volume %s: this driver has not mounted it", volumeID)
	}
	slices.SortFunc(placements, func(a, b placement) int { return cmp.Compare(a.bindFrom, b.bindFrom) }) // staging first

	for _, p := range placements {
		// A target that is a peer of the staging mount has got the fresh one by propagation.
		fresh, staged := mountAt(p.bindFrom)
		if top, _ := mountAt(p.path); staged && top == fresh {
			continue
		}
		if err := s.mount(context.Background(), p); err != nil {
			return err
		}
	}
	return nil
}
