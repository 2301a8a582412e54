package probechild

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/watcher"
)

// request asks for a probe, or with no path for a sign of life. Requests and replies travel in batches.
type request struct {
	ID     uint64
	Target watcher.Target
}

type reply struct {
	ID uint64
	// Released marks the reply that comes ahead of a slow result.
	Released bool
	Usage    watcher.Usage
	Moved    bool
	Deleted  bool
	Errno    unix.Errno
	Error    string
}

// failure is a probe's error, as it crossed from the child.
type failure struct {
	text  string
	errno unix.Errno
}

func (f failure) Error() string { return f.text }
func (f failure) Unwrap() error { return f.errno }

func (r *reply) setError(err error) {
	if err != nil {
		r.Moved, r.Deleted, r.Error = errors.Is(err, watcher.ErrMoved), errors.Is(err, watcher.ErrDeleted), err.Error()
		r.Errno, _ = errors.AsType[unix.Errno](err)
	}
}

func (r *reply) err() error {
	switch {
	case r.Moved:
		return watcher.ErrMoved
	case r.Deleted:
		return watcher.ErrDeleted
	case r.Error != "":
		return failure{r.Error, r.Errno}
	default:
		return nil
	}
}
