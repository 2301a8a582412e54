package kube

import (
	"reflect"

	corev1 "k8s.io/api/core/v1"
)

// podStore is the cache.ReflectorStore of a Pods. The reflector gives it nothing but *corev1.Pod.
type podStore struct{ pods *Pods }

func (s podStore) Add(object any) error { return s.Update(object) }

func (s podStore) Update(object any) error {
	stripped := strip(object.(*corev1.Pod))
	s.set(stripped.uid, stripped)
	return nil
}

func (s podStore) Delete(object any) error {
	s.set(string(object.(*corev1.Pod).UID), nil)
	return nil
}

func (podStore) Resync() error { return nil }

func (s podStore) Replace(objects []any, _ string) error {
	now := make(map[string]*pod, len(objects))
	var uids []string
	for _, object := range objects {
		stripped := strip(object.(*corev1.Pod))
		now[stripped.uid], uids = stripped, append(uids, stripped.uid)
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
		s.pods.onCurrent()
	}
	return nil
}

func (s podStore) set(uid string, now *pod) {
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

func (s podStore) announce(uid string) {
	for _, changed := range s.pods.subscribers {
		changed(uid)
	}
}
