package driver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/test/filesystem"
)

// The values of KeyProgram.
const (
	S3FS   = "s3fs"
	Rclone = "rclone" // with an S3 remote
	SSHFS  = "sshfs"  // with SFTP straight over TCP, and so with no secrets
)

// ProgramLog returns the file to which the real FUSE programs write.
func (c Config) ProgramLog() string { return filepath.Join(c.Dir, "programs.log") }

// startProgram answers as soon as the path is a mount point, as k8s-csi-s3
// does. It does not ask whether the mount works.
func (d *daemons) startProgram(ctx context.Context, p placement) error {
	cmd, err := d.programFor(p)
	if err != nil {
		return err
	}
	started, err := d.fork(cmd)
	if err != nil {
		return err
	}
	d.register(p, started)
	return started.await(ctx, func() bool { _, mounted := mountAt(p.path); return mounted })
}

func (d *daemons) programFor(p placement) (*exec.Cmd, error) {
	host, port, err := p.server()
	if err != nil {
		return nil, err
	}
	var cmd *exec.Cmd
	switch name := p.context[KeyProgram]; name {
	case S3FS:
		cmd = exec.Command(name, p.context[KeyShare], p.path, "-f", "-o", "allow_other,use_path_request_style,url=http://"+p.context[KeyServer])
		cmd.Env = []string{"AWSACCESSKEYID=" + p.secrets[SecretUser], "AWSSECRETACCESSKEY=" + p.secrets[SecretPassword]}
	case Rclone:
		cmd = exec.Command(name, "mount", s3Remote(p), p.path, "--allow-other", "--vfs-cache-mode=writes")
	case SSHFS:
		cmd = exec.Command(name, host+":"+p.context[KeyShare], p.path, "-f", "-o", "allow_other,directport="+port)
	default:
		return nil, status.Errorf(codes.InvalidArgument, "%q in volume_context is no known program: %q", KeyProgram, name)
	}
	for _, option := range p.options.GetMountFlags() {
		if p.context[KeyProgram] == Rclone {
			cmd.Args = append(cmd.Args, "--"+option)
		} else {
			cmd.Args = append(cmd.Args, "-o", option)
		}
	}
	return cmd, nil
}

// s3Remote is a volume in rclone's words.
func s3Remote(p placement) string {
	return fmt.Sprintf(":s3,provider=Other,env_auth=false,endpoint='http://%s',access_key_id=%s,secret_access_key=%s:%s",
		p.context[KeyServer], p.secrets[SecretUser], p.secrets[SecretPassword], p.context[KeyShare])
}

// program is a real FUSE program that the driver has started.
type program struct {
	cmd   *exec.Cmd
	ended chan struct{}
}

// fork starts a program that dies with the driver, as one in its container would.
// It inherits no proxy and no credentials, and no cache, as after its container's restart.
func (d *daemons) fork(cmd *exec.Cmd) (*program, error) {
	log, err := os.OpenFile(d.config.ProgramLog(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	home, err := os.MkdirTemp(d.config.Dir, "home")
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(cmd.Env, "PATH="+os.Getenv("PATH"), "HOME="+home, "AWS_EC2_METADATA_DISABLED=true")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", cmd.Args[0], err)
	}
	started := &program{cmd, make(chan struct{})}
	go func() {
		defer close(started.ended)
		_ = cmd.Wait() // ProcessState has the result.
		d.mu.Lock()
		defer d.mu.Unlock()
		d.live = slices.DeleteFunc(d.live, func(other filesystem.Daemon) bool { return other.PID == cmd.Process.Pid })
	}()
	return started, nil
}

// register lists a program once among a volume's daemons. It can be killed, but takes no faults.
func (d *daemons) register(p placement, serving *program) {
	daemon := filesystem.Daemon{PID: serving.cmd.Process.Pid, Config: filesystem.Config{Backing: d.config.Backing(p.volumeID), Path: p.path}}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.ContainsFunc(d.live, func(other filesystem.Daemon) bool { return other.PID == daemon.PID && other.Backing == daemon.Backing }) {
		d.live = append(d.live, daemon)
	}
}

// await waits for a condition while the program runs.
func (p *program) await(ctx context.Context, holds func() bool) error {
	for !holds() {
		select {
		case <-p.ended:
			return status.Errorf(codes.Internal, "%s ended with %s", p.cmd.Args[0], p.cmd.ProcessState)
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}
