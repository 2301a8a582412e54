package pods

import (
	"reflect"

	corev1 "k8s.io/api/core/v1"
)

// store is the cache.ReflectorStore of a Cache. The reflector gives it nothing but *corev1.Pod.
type store struct{ pods *Cache }

func (s store) Add(object any) error { return s.Update(object) }

func (s store) Update(object any) error {
	stripped := strip(object.(*corev1.Pod))
	s.set(stripped.UID, stripped)
	return nil
}

func (s store) Delete(object any) error {
	s.set(string(object.(*corev1.Pod).UID), nil)
	return nil
}

func (store) Resync() error { return nil }

func (s store) Replace(objects []any, _ string) error {
	now := make(map[string]*Pod, len(objects))
	var uids []string
	for _, object := range objects {
		stripped := strip(object.(*corev1.Pod))
		now[stripped.UID], uids = stripped, append(uids, stripped.UID)
	}
	s.pods.mu.Lock()
	was := s.pods.byUID
	for uid := range was {
		if now[uid] == nil {
			uids = append(uids, uid)
		}
	}
	s.pods.byUID = now
	s.pods.mu.Unlock()
	for _, uid := range uids {
		s.announce(uid)
	}
	if was == nil {
		s.pods.announceSync()
	}
	return nil
}

func (s store) set(uid string, now *Pod) {
	s.pods.mu.Lock()
	was := s.pods.byUID[uid]
	if delete(s.pods.byUID, uid); now != nil {
		s.pods.byUID[uid] = now
	}
	s.pods.mu.Unlock()
	if !reflect.DeepEqual(was, now) {
		s.announce(uid)
	}
}

func (s store) announce(uid string) {
	for _, changed := range s.pods.subscribers {
		changed(uid)
	}
}
