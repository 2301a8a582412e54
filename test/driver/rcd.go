package driver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// rcd is the one "rclone rcd" that serves all of a driver's mounts, so that all
// die together, as csi-driver-rclone's do. It is started when it is needed.
type rcd struct {
	mu      sync.Mutex
	program *program
	address string
}

// mount is not idempotent: on a mount point rclone fails with "already mounted".
func (r *rcd) mount(ctx context.Context, d *daemons, p placement) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.program == nil || hasEnded(r.program.cmd.Process.Pid) {
		if err := r.start(d); err != nil {
			return err
		}
	}
	if err := r.program.await(ctx, func() bool { return r.call(ctx, "rc/noop", struct{}{}) == nil }); err != nil {
		return err
	}
	d.register(p, r.program)
	return r.call(ctx, "mount/mount", map[string]any{
		"fs": s3Remote(p), "mountPoint": p.path, "mountType": "mount",
		"mountOpt": map[string]any{"AllowOther": true},
		"vfsOpt":   map[string]any{"CacheMode": "writes", "ReadOnly": p.readOnly},
	})
}

func (r *rcd) start(d *daemons) error {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("finding a port for rclone: %w", err)
	}
	r.address = free.Addr().String()
	_ = free.Close()
	r.program, err = d.fork(exec.Command(Rclone, "rcd", "--rc-no-auth", "--rc-addr="+r.address))
	return err
}

func (r *rcd) call(ctx context.Context, method string, arguments any) error {
	body, err := json.Marshal(arguments)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+r.address+"/"+method, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return fmt.Errorf("asking rclone for %s: %w", method, err)
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusOK {
		return nil
	}
	var failure struct{ Error string }
	_ = json.NewDecoder(io.LimitReader(reply.Body, 1<<16)).Decode(&failure) // The status is said anyway.
	return status.Errorf(codes.Internal, "rclone answered %s with %s: %s", method, reply.Status, failure.Error)
}
