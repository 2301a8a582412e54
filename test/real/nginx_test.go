//go:build real

package real

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/oracle"
)

const nginxConfig = `
daemon off;
user root root;
pid /run/pid;
events {}
http {
	client_body_temp_path /run/temp;
	proxy_temp_path /run/temp;
	fastcgi_temp_path /run/temp;
	uwsgi_temp_path /run/temp;
	scgi_temp_path /run/temp;
	access_log /data/access.log;
	server {
		listen unix:/run/http.sock;
		root /data;
	}
}`

// nginx is a pod that serves a page from the volume, and keeps its access log open there.
type nginx struct {
	oracle.Use
	program *node.Program
	socket  string
}

func (b *bed) nginx(v *node.Volume) *nginx {
	run, pod := b.HostPath(), b.NewPod(v)
	require.NoError(b.t, os.WriteFile(run+"/nginx.conf", []byte(nginxConfig), 0o644))
	b.t.Cleanup(func() { showOnFailure(b.t, run+"/error.log") })
	c := pod.StartWithSystem(node.Mount{Volume: v, Path: "/data"}, node.Mount{HostPath: run, Path: "/run"})
	n := &nginx{program: c.Run("nginx", "-c", "/run/nginx.conf", "-e", "/run/error.log"), socket: run + "/http.sock"}
	n.Use = oracle.Use{Volume: v, Pod: pod, Container: c, Try: n.serveAndLog}
	b.admit(n.Use)
	return n
}

// reopenLog is what logrotate does.
func (n *nginx) reopenLog() { n.program.Signal(unix.SIGUSR1) }

// serveAndLog works if the page comes, and the request shows in the log. nginx serves on when it cannot log.
func (n *nginx) serveAndLog() error {
	request := "/" + page + "?" + rand.Text()
	if err := n.get(request); err != nil {
		return err
	}
	// The line is written after the reply, and before the one worker takes another request.
	if err := n.get("/" + page); err != nil {
		return err
	}
	log, err := n.Container.Read("/data/access.log")
	if err == nil && !strings.Contains(log, request) {
		return fmt.Errorf("nginx did not log %s", request)
	}
	return err
}

func (n *nginx) get(request string) error {
	conn, err := net.Dial("unix", n.socket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(node.WaitLimit))
	if _, err := fmt.Fprintf(conn, "%s %s HTTP/1.0\r\n\r\n", http.MethodGet, request); err != nil {
		return err
	}
	reply, err := io.ReadAll(conn)
	if err == nil && !strings.HasSuffix(string(reply), "\r\n\r\n"+pageText) {
		return fmt.Errorf("nginx answered %.40q", reply)
	}
	return err
}
