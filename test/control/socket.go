package control

import (
	"fmt"
	"net"
	"net/rpc"
	"os"
	"path/filepath"
)

const service = "Control"

// Listen listens on a Unix socket, in place of one that a predecessor left.
func Listen(socket string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(socket), 0o755); err != nil {
		return nil, fmt.Errorf("making the directory of %s: %w", socket, err)
	}
	_ = os.Remove(socket)
	return net.Listen("unix", socket)
}

// Serve offers the methods of receiver on a socket for as long as the process lives.
func Serve[R any](socket string, receiver *R) error {
	server := rpc.NewServer()
	if err := server.RegisterName(service, receiver); err != nil {
		return fmt.Errorf("serving %s: %w", socket, err)
	}
	listener, err := Listen(socket)
	if err != nil {
		return err
	}
	go server.Accept(listener)
	return nil
}

// None is the argument or reply of a method that has none.
type None struct{}

// Call makes one call on a connection of its own, so it works across restarts.
func Call[Reply, Arg any](socket, method string, arg Arg) (Reply, error) {
	var reply Reply
	client, err := rpc.Dial("unix", socket)
	if err == nil {
		err = client.Call(service+"."+method, arg, &reply)
		_ = client.Close()
	}
	if err != nil {
		return reply, fmt.Errorf("calling %s on %s: %w", method, socket, err)
	}
	return reply, nil
}

// Send makes a call that has no reply.
func Send[Arg any](socket, method string, arg Arg) error {
	_, err := Call[None](socket, method, arg)
	return err
}
