//go:build real

package real

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

// The account on every server.
const user, password = "root", "first-password"

// s3Env names an rclone that has "serve s3".
const s3Env = "CSI_MEDIC_TEST_S3"

// server is a file server on loopback: a process group, since some fork for each client.
type server struct {
	t       *testing.T
	dir     string // holds its settings and its log
	root    string // the directory that it serves
	port    int
	command []string
	running *exec.Cmd
}

var servers atomic.Int32

func newServer(t *testing.T) *server {
	dir, err := os.MkdirTemp("", "server")
	require.NoError(t, err)
	s := &server{t: t, dir: dir, root: dir + "/root", port: 20000 + int(servers.Add(1))}
	require.NoError(t, os.Mkdir(s.root, 0o755))
	t.Cleanup(func() {
		s.kill()
		showOnFailure(t, s.dir+"/log")
	})
	return s
}

// serveS3 serves each directory of its root as a bucket.
func serveS3(t *testing.T) *server {
	s := newServer(t)
	rclone := sandbox.NeedProgram(t, cmp.Or(os.Getenv(s3Env), "../../bin/tools/s3/bin/rclone"))
	s.command = []string{rclone, "serve", "s3", s.root, "--addr=" + s.address(), "--auth-key=" + user + "," + password, "--dir-cache-time=0s"}
	s.start()
	return s
}

// serveSFTP is OpenSSH's server without the SSH around it.
func serveSFTP(t *testing.T) *server {
	s := newServer(t)
	s.command = []string{
		sandbox.NeedProgram(t, "socat"), fmt.Sprintf("TCP-LISTEN:%d,bind=127.0.0.1,fork,reuseaddr,nodelay", s.port),
		"EXEC:" + sandbox.NeedProgram(t, "/usr/lib/openssh/sftp-server") + " -d " + s.root + ",nofork",
	}
	s.start()
	return s
}

// serveSMB serves its root as the share "root".
func serveSMB(t *testing.T) *server {
	s := newServer(t)
	s.command = []string{sandbox.NeedProgram(t, "smbd"), "--foreground", "--no-process-group", "--debug-stdout", "--configfile=" + s.dir + "/smb.conf"}
	config := fmt.Sprintf("[global]\nsmb ports = %d\ninterfaces = 127.0.0.1\nbind interfaces only = yes\n", s.port) +
		"dos charset = ASCII\nload printers = no\ndisable netbios = yes\nlog file = " + s.dir + "/log\n"
	for _, kind := range []string{"lock directory", "state directory", "cache directory", "pid directory", "private dir", "ncalrpc dir"} {
		config += kind + " = " + s.dir + "/state\n"
	}
	config += "[root]\nread only = no\npath = " + s.root + "\n"
	require.NoError(t, os.Mkdir(s.dir+"/state", 0o755))
	require.NoError(t, os.WriteFile(s.dir+"/smb.conf", []byte(config), 0o644))
	s.setSMBPassword(password)
	s.start()
	return s
}

func (s *server) setSMBPassword(text string) {
	cmd := exec.Command(sandbox.NeedProgram(s.t, "smbpasswd"), "-c", s.dir+"/smb.conf", "-s", "-a", user)
	cmd.Stdin = strings.NewReader(text + "\n" + text + "\n")
	output, err := cmd.CombinedOutput()
	require.NoError(s.t, err, "%s", output)
}

func (s *server) address() string { return fmt.Sprint("127.0.0.1:", s.port) }

func (s *server) start() {
	log, err := os.OpenFile(s.dir+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	require.NoError(s.t, err)
	defer log.Close()
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, []string{"HOME=" + s.dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(s.t, cmd.Start())
	s.running = cmd
	node.Eventually(s.t, "the server to listen", func() bool {
		conn, err := net.Dial("tcp", s.address())
		return err == nil && conn.Close() == nil
	})
}

// kill closes every connection, and new ones are refused.
func (s *server) kill() {
	if s.running != nil {
		s.signal(unix.SIGKILL)
		_ = s.running.Wait() // It was killed.
		s.running = nil
	}
}

// stall keeps connections open and accepts new ones, and answers nothing until resume or the end of the test.
func (s *server) stall() {
	s.signal(unix.SIGSTOP)
	s.t.Cleanup(s.resume)
}

func (s *server) resume() { s.signal(unix.SIGCONT) }

func (s *server) signal(signal unix.Signal) {
	if s.running != nil {
		require.NoError(s.t, unix.Kill(-s.running.Process.Pid, signal))
	}
}

func showOnFailure(t *testing.T, log string) {
	if text, err := os.ReadFile(log); err == nil && t.Failed() {
		t.Logf("the end of %s:\n%s", filepath.Base(log), text[max(0, len(text)-3000):])
	}
}
