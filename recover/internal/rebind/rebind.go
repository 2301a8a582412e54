package rebind

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/recover/internal/swap"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// ErrGone says that there is nothing left to replace: the container has
// exited, or the mount at the path is no longer the one that was found stale.
var ErrGone = errors.New("the bind is gone")

// Refusal says why a bind cannot be replaced, so that its pod needs a restart.
type Refusal struct {
	Cause  event.Cause
	Detail string
	// HalfDone is true if the new mount is in place without all that belongs on it.
	HalfDone bool
}

func (r *Refusal) Error() string { return string(r.Cause) + ": " + r.Detail }

func refusef(cause event.Cause, format string, args ...any) *Refusal {
	return &Refusal{Cause: cause, Detail: fmt.Sprintf(format, args...)}
}

// Replacer is the means to replace binds.
type Replacer struct {
	Probe func(context.Context, watcher.Target) watcher.Result
	// OpenBeneath is mount.OpenBeneath, made so that it cannot hang this process.
	OpenBeneath func(ctx context.Context, dir *os.File, unsafePath string) (*os.File, error)
	Held        *swap.Held
}

// Request is one bind to replace.
type Request struct {
	Bind volume.Bind
	// Source is what to give it a copy of. Mostly that is its Origin.
	Source volume.Origin
	// Resumed is true if an earlier attempt may have left it half replaced.
	Resumed bool
	// WaitForNested makes a nested volume that does not work an error, rather than a Refusal.
	WaitForNested bool
}

// Check returns the Refusal that can be foreseen without a new mount, if there is one.
func Check(bind volume.Bind) error {
	if i := slices.IndexFunc(bind.Nested, func(n volume.Nested) bool {
		return mount.HasOption(n.Options, "idmapped") || (n.Origin == volume.Origin{} && n.Subtree == "")
	}); i >= 0 {
		return nestedLost(bind.Nested[i], "is ID-mapped, or its source has been deleted")
	}
	ns, err := openNamespace(bind)
	if err == nil {
		ns.close()
	} else if errors.Is(err, ErrGone) {
		return nil
	}
	return err
}

// Replace returns a *Refusal, ErrGone, or an error that another attempt may not meet.
func (r Replacer) Replace(ctx context.Context, req Request) error {
	bind := req.Bind
	ns, err := openNamespace(bind)
	if err != nil {
		return err
	}
	defer ns.close()
	if err := r.probeEnclosing(ctx, ns, bind); err != nil {
		return err
	}
	s := swap.Swap{Name: filepath.Base(bind.Path), Held: r.Held, OldID: bind.MountID}
	s.Open = func(dir *os.File, unsafePath string) (*os.File, error) { return r.open(ctx, dir, unsafePath) }
	if bind.SubPath == "." { // the label stands for the volume's root
		s.Label = volume.Mount{Path: bind.Target}.Label()
	}
	defer closeSwap(&s)
	if err := r.prepare(ctx, req, &s); err != nil {
		return err
	}
	extra := 0
	if req.Resumed {
		s.OldID, extra = 0, len(ns.table().Pile(bind.Path))-bind.Layers
	}
	err = ns.within(func(inside mount.Namespace) error {
		root, err := mount.Open("/") // the namespace's, where a chroot may have moved the process's own
		if err != nil {
			return err
		}
		defer root.Close()
		if s.Parent, err = r.open(ctx, root, filepath.Dir(bind.Path)); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil { // a step above outlasted the attempt
			return err
		}
		if extra > 0 && s.Pop(inside) != nil {
			return ErrGone
		}
		return s.Do(inside)
	})
	switch {
	case errors.Is(err, swap.ErrSubmount):
		return &Refusal{Cause: event.NestedMountLost, Detail: err.Error(), HalfDone: true}
	case errors.Is(err, swap.ErrKind):
		return refusef(event.SubPathRefused, "%s and subPath %q: %v", bind.Path, bind.SubPath, err)
	case errors.Is(err, swap.ErrChanged), errors.Is(err, unix.ENOENT) && !ns.alive():
		return ErrGone
	}
	return err
}

// open leaves the calling thread, which may be in a container's namespace, out of whatever OpenBeneath does.
func (r Replacer) open(ctx context.Context, dir *os.File, unsafePath string) (file *os.File, err error) {
	if file, err = mount.OpenCachedBeneath(dir, unsafePath); err == nil {
		return file, nil
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		file, err = r.OpenBeneath(ctx, dir, unsafePath)
	}()
	<-done
	return file, err
}

// probeEnclosing lets a probe go first through another volume, where a lookup may hang at each attempt.
func (r Replacer) probeEnclosing(ctx context.Context, ns *namespace, bind volume.Bind) error {
	if !bind.Enclosed {
		return nil
	}
	var above mount.Entry
	for _, s := range ns.table().Visible() {
		if _, below := mount.Below(s.Path, filepath.Dir(bind.Path)); below && len(s.Path) > len(above.Path) {
			above = s.Entry
		}
	}
	result := r.Probe(ctx, watcher.Target{PID: ns.pid, Path: above.Path, Device: above.Device})
	if result.Reason == "" || result.Reason == event.AccessDenied {
		return nil
	}
	return fmt.Errorf("the volume above it is %s", result.Reason)
}

func closeSwap(s *swap.Swap) {
	files := []*os.File{s.Parent, s.Fresh}
	for _, sub := range s.Submounts {
		files = append(files, sub.Clone, sub.Point)
	}
	for _, file := range files {
		_ = file.Close() // nil is harmless
	}
}
