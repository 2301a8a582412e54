package probechild

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// A file call is one message. Its first descriptor is a socket for the answer, and the rest are its arguments.
type fileCall struct {
	Op   fileOp
	Path []byte // not a string, which JSON would make valid UTF-8
}

type fileOp int

const (
	opOpenBeneath fileOp = iota
	opDevice
	opClose
)

type fileAnswer struct {
	reply
	Device uint64
}

// OpenBeneath is mount.OpenBeneath, with the waiting done by the child.
func (p *Prober) OpenBeneath(ctx context.Context, dir *os.File, unsafePath string) (*os.File, error) {
	_, found, err := p.call(ctx, fileCall{Op: opOpenBeneath, Path: []byte(unsafePath)}, dir)
	if err != nil {
		return nil, err
	} else if len(found) != 1 {
		return nil, fmt.Errorf("no descriptor is left to open %s", unsafePath)
	}
	return found[0], nil
}

// DeviceOf is mount.DeviceOf, with the waiting done by the child.
func (p *Prober) DeviceOf(ctx context.Context, file *os.File) (uint64, error) {
	answer, _, err := p.call(ctx, fileCall{Op: opDevice}, file)
	return answer.Device, err
}

// Release closes descriptors of mounts whose server may hang, and does not wait. The
// child holds them until after our own close, so that the last close is its.
func (p *Prober) Release(mounts []*os.File) {
	for some := range slices.Chunk(mounts, maxFiles-1) {
		go func() {
			answers, err := p.begin(fileCall{Op: opClose}, some...)
			closeAll(some)
			if err == nil {
				_ = answers.Close()
			}
		}()
	}
}

func (p *Prober) call(ctx context.Context, call fileCall, file *os.File) (answer fileAnswer, files []*os.File, err error) {
	answers, err := p.begin(call, file)
	if err != nil {
		return answer, nil, err
	}
	defer func() { _ = answers.Close() }()
	defer context.AfterFunc(ctx, func() { _ = answers.Close() })()
	if files, err = receiveFiles(answers, &answer); err != nil {
		return answer, nil, errors.Join(context.Cause(ctx), errNoAnswer)
	}
	return answer, files, answer.err()
}

var errNoAnswer = errors.New("the probe process gave no answer")

// begin returns the socket on which the call is answered. No errno of ours is wrapped, lest it read as the mount's.
func (p *Prober) begin(call fileCall, files ...*os.File) (*net.UnixConn, error) {
	c, errChild := p.current()
	answers, theirs, err := socketPair()
	if err == nil {
		defer theirs.Close()
		if err = errChild; err == nil {
			err = sendFiles(c.fileCalls, call, append([]*os.File{theirs}, files...))
		}
		if err == nil {
			return answers, nil
		}
		_ = answers.Close()
	}
	return nil, errors.New("asking the probe process: " + err.Error())
}

// serveFileCalls runs in the child.
func serveFileCalls(socket *os.File) {
	calls, err := connOf(socket)
	for err == nil {
		var call fileCall
		var files []*os.File
		if files, err = receiveFiles(calls, &call); len(files) < 2 { // this process is short of descriptors
			closeAll(files)
			continue
		}
		go answerFileCall(call, files[0], files[1:])
	}
}

func answerFileCall(call fileCall, socket *os.File, files []*os.File) {
	answers, err := connOf(socket)
	if err != nil {
		closeAll(files)
		return
	}
	defer func() { _ = answers.Close() }()
	var answer fileAnswer
	var found []*os.File
	switch call.Op {
	case opClose:
		_, _ = io.Copy(io.Discard, answers) // until the parent has closed its own
		for _, file := range files {
			go func() { _ = file.Close() }() // one that hangs keeps no other's daemon from ending
		}
		return
	case opDevice:
		answer.Device, err = mount.DeviceOf(files[0])
	case opOpenBeneath:
		var file *os.File
		if file, err = mount.OpenBeneath(files[0], string(call.Path)); err == nil {
			found = append(found, file)
		}
	}
	closeAll(files)
	answer.setError(err)
	_ = sendFiles(answers, answer, found) // the parent may have given up
	closeAll(found)
}
