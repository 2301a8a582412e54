package mount

import (
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEndingASpareThreadKillsNoChildOfTheProcess(t *testing.T) {
	// Each is started from a thread of its own, so that every idle thread is then a parent.
	const children = 16
	var started, unlocked sync.WaitGroup
	started.Add(children)
	for range children {
		child := exec.Command("cat")
		child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		input, err := child.StdinPipe()
		require.NoError(t, err)
		t.Cleanup(func() {
			assert.NoError(t, input.Close())
			assert.NoError(t, child.Wait())
		})
		unlocked.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			assert.NoError(t, child.Start())
			started.Done()
			started.Wait()
		})
	}
	unlocked.Wait()
	for range children {
		require.NoError(t, onSpareThread(func() error { return nil }))
	}
}
