package sandbox

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const victimEnv = "SANDBOX_TEST_VICTIM"

func TestMain(m *testing.M) {
	if os.Getenv(victimEnv) != "" {
		Run(victim)
	}
	Main(m)
}

type hungRoot struct {
	fs.Inode
	asked chan struct{}
}

func (r *hungRoot) Statfs(context.Context, *fuse.StatfsOut) syscall.Errno {
	close(r.asked)
	select {}
}

// victim gets a thread stuck in a filesystem that it serves itself, prints
// what must be cleaned up, and panics when its input closes.
func victim() int {
	dir, _ := os.MkdirTemp("", "")
	root := &hungRoot{asked: make(chan struct{})}
	if _, err := fs.Mount(dir, root, &fs.Options{MountOptions: fuse.MountOptions{DirectMountStrict: true}}); err != nil {
		panic(err)
	}
	go func() { _ = unix.Statfs(dir, new(unix.Statfs_t)) }()
	<-root.asked
	if cgroup := Cgroup(); cgroup != "" {
		_ = os.Mkdir(filepath.Join(cgroup, "child"), 0o755)
	}
	fmt.Printf("%q %q\n", os.TempDir(), Cgroup())
	_, _ = os.Stdin.Read(make([]byte, 1))
	panic("on purpose")
}

func TestProgramIsAChildOfItsOwnInit(t *testing.T) {
	Need(t)
	assert.Equal(t, 1, os.Getppid())
	var stat unix.Statfs_t
	require.NoError(t, unix.Statfs(os.TempDir(), &stat))
	assert.EqualValues(t, unix.TMPFS_MAGIC, stat.Type)
}

func TestNothingOutlivesAProgramStuckInItsOwnFilesystem(t *testing.T) {
	NeedFUSE(t)
	// A signal that lands on the stuck thread goes unhandled, and then init kills the program.
	for name, want := range map[string][]int{"panic": {2}, "interrupt": {128 + int(unix.SIGINT), 128 + int(unix.SIGKILL)}} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			cmd := exec.CommandContext(ctx, "/proc/self/exe")
			cmd.Env = append(os.Environ(), victimEnv+"=1", stageEnv+"=")
			stdin, err := cmd.StdinPipe()
			require.NoError(t, err)
			stdout, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			var tmp, cgroup string
			_, err = fmt.Fscanf(bufio.NewReader(stdout), "%q %q\n", &tmp, &cgroup)
			require.NoError(t, err)
			require.DirExists(t, tmp)

			if name == "panic" {
				require.NoError(t, stdin.Close())
			} else {
				require.NoError(t, cmd.Process.Signal(unix.SIGINT))
			}

			require.Error(t, cmd.Wait())
			assert.Contains(t, want, cmd.ProcessState.ExitCode())
			assert.NoDirExists(t, tmp)
			assert.NoDirExists(t, cgroup)
		})
	}
}
