package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"
)

// ErrExit is the error of a command that ran, failed, and has said why itself.
var ErrExit = errors.New("the command failed")

// Exec runs a subcommand of csi-medic in a monitor's container.
func (c *Client) Exec(ctx context.Context, m Monitor, out, errOut io.Writer, subcommand string, args ...string) error {
	command := []string{"csi-medic", subcommand}
	if m.StateDir != "" {
		command = append(command, "--state-dir="+m.StateDir)
	}
	request := c.rest.Post().Namespace(m.Namespace).Resource("pods").Name(m.Pod).SubResource("exec").
		Param("container", container).Param("stdout", "true").Param("stderr", "true")
	for _, word := range append(command, args...) {
		request.Param("command", word)
	}
	// As in kubectl: API servers before 1.30 speak only SPDY, and some gateways only WebSocket.
	webSocket, err := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, request.URL().String())
	if err != nil {
		return err
	}
	spdy, err := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, request.URL())
	if err != nil {
		return err
	}
	either, err := remotecommand.NewFallbackExecutor(webSocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return err
	}
	err = either.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: out, Stderr: errOut})
	if _, ran := errors.AsType[exec.CodeExitError](err); ran {
		return ErrExit
	} else if err != nil {
		return fmt.Errorf("running %q by exec in pod %s: %w", subcommand, m, err)
	}
	return nil
}
