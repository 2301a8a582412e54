package app

import (
	"sync"

	"golang.org/x/sys/unix"
)

// table holds what outlasts a command, by path. It takes no lock around a call into a volume.
type table[V interface{ *held | *writer | *reader }] struct{ entries sync.Map }

func (t *table[V]) add(path string, create func() (V, error)) error {
	if _, exists := t.entries.Load(path); exists {
		return unix.EALREADY
	}
	value, err := create()
	if err == nil {
		t.entries.Store(path, value)
	}
	return err
}

func (t *table[V]) use(path string, do func(V) error) error {
	if value, exists := t.entries.Load(path); exists {
		return do(value.(V))
	}
	return unix.EBADF
}

func (t *table[V]) remove(path string, end func(V) error) error {
	return t.use(path, func(value V) error {
		t.entries.Delete(path)
		return end(value)
	})
}
