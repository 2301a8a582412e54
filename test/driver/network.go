package driver

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func mountNFS(ctx context.Context, p placement) error {
	if p.context[KeyServer] == "" {
		return status.Errorf(codes.InvalidArgument, "volume_context lacks %q", KeyServer)
	}
	return runMount(ctx, p, mountCommand(p, "nfs4", p.context[KeyServer]+":"+cmp.Or(p.context[KeyShare], "/"), "defaults"))
}

// mountSMB passes a refused login on as Internal, as csi-driver-smb does.
func mountSMB(ctx context.Context, p placement) error {
	host, port, err := p.server()
	if err != nil {
		return err
	}
	cmd := mountCommand(p, "cifs", "//"+host+"/"+p.context[KeyShare], "port="+port, "username="+p.secrets[SecretUser])
	cmd.Env = append(os.Environ(), "PASSWD="+p.secrets[SecretPassword])
	if err := runMount(ctx, p, cmd); err != nil {
		return status.Error(codes.Internal, err.Error())
	}
	return nil
}

func (p placement) server() (host, port string, err error) {
	if host, port, err = net.SplitHostPort(p.context[KeyServer]); err != nil {
		return "", "", status.Errorf(codes.InvalidArgument, "%q in volume_context: %v", KeyServer, err)
	}
	return host, port, nil
}

func mountCommand(p placement, fsType, source string, options ...string) *exec.Cmd {
	options = slices.Concat(options, p.options.GetMountFlags())
	if p.readOnly {
		options = append(options, "ro")
	}
	return exec.Command("mount", "-t", fsType, "-o", strings.Join(options, ","), source, p.path)
}

// runMount leaves the mount program running when the caller gives up, as real drivers do.
func runMount(ctx context.Context, p placement, cmd *exec.Cmd) error {
	result := make(chan error, 1)
	go func() {
		output, err := cmd.CombinedOutput()
		if err != nil {
			err = fmt.Errorf("mounting volume %s on %s: %w: %s", p.volumeID, p.path, err, output)
		}
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}
