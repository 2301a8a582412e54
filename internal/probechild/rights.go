package probechild

import (
	"encoding/json"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// maxFiles is the kernel's limit on the descriptors in one message.
	maxFiles = 253
	// maxMessage holds the longest path, escaped.
	maxMessage = 32 << 10
)

// socketPair returns one end ready for use, and one to be given away.
func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs = os.NewFile(uintptr(fds[1]), "socket")
	if ours, err = connOf(os.NewFile(uintptr(fds[0]), "socket")); err != nil {
		_ = theirs.Close()
	}
	return ours, theirs, err
}

// connOf takes the file over.
func connOf(socket *os.File) (*net.UnixConn, error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

func sendFiles[T fileCall | fileAnswer](conn *net.UnixConn, message T, files []*os.File) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	_, _, err = conn.WriteMsgUnix(text, unix.UnixRights(fds...), nil)
	return err
}

func receiveFiles[T fileCall | fileAnswer](conn *net.UnixConn, message *T) (files []*os.File, err error) {
	text, rights := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(4*maxFiles))
	size, rightsSize, _, _, err := conn.ReadMsgUnix(text, rights)
	if err != nil {
		return nil, err
	}
	controls, _ := unix.ParseSocketControlMessage(rights[:rightsSize]) // the kernel wrote them
	for _, control := range controls {
		fds, _ := unix.ParseUnixRights(&control)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "a file in a volume"))
		}
	}
	return files, json.Unmarshal(text[:size], message)
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
