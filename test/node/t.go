package node

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

// WaitLimit is the longest that anything is waited for.
const WaitLimit = time.Minute

// T is the part of testing.TB that a node uses.
type T interface {
	sandbox.T
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Eventually waits until a condition holds, and fails the test if it never does.
func Eventually(t T, what string, holds func() bool) {
	t.Helper()
	// Less often as the wait goes on, or asking would take the processor from what is waited for.
	for began := time.Now(); !holds(); time.Sleep(max(2*time.Millisecond, time.Since(began)/100)) {
		if time.Since(began) > WaitLimit {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Main is the whole of a program's main function: it calls main in a sandbox, and exits.
func Main(main func(T)) { sandbox.Run(func() int { return Scope(main) }) }

// Scope calls f with a T of its own, runs the cleanups, and returns 1 if anything failed.
func Scope(f func(T)) int {
	var p program
	p.run(func() { f(&p) })
	for _, cleanup := range slices.Backward(p.cleanups) {
		p.run(cleanup)
	}
	if p.Failed() {
		return 1
	}
	return 0
}

// program is T outside a test. It cannot skip, only fail.
type program struct {
	failed   atomic.Bool
	mu       sync.Mutex
	cleanups []func()
}

// run gives f a goroutine for Fatalf to end.
func (*program) run(f func()) {
	var done sync.WaitGroup
	done.Go(f)
	done.Wait()
}

func (*program) Helper()                            {}
func (p *program) Failed() bool                     { return p.failed.Load() }
func (p *program) Skipf(format string, args ...any) { p.Fatalf(format, args...) }
func (*program) Logf(format string, args ...any)    { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (p *program) Errorf(format string, args ...any) {
	p.Logf(format, args...)
	p.failed.Store(true)
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}

func (p *program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}
