package server

import (
	"errors"
	"os"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/caller"
)

// surveyTimeout bounds the reading of processes. One that waits in a page fault can keep its mappings from being read.
const surveyTimeout = time.Second

// errSurveyTimeout ends a hold: the process that was not read may be a file's writer, or have a lock on it.
var errSurveyTimeout = errors.New("the open files of a process could not be read in time")

// use is what the processes do with one node, and who they are.
type use struct {
	access  proc.Access
	holders []caller.Identity
	// appendedTo is the furthest that an append has reached.
	appendedTo uint64
}

// survey notes all that processes have on the filesystem, before any answer can change what the kernel remembers.
func survey(old *inspector, u *users, table *nodes) error {
	uses, err := readUses(u, func(pid int) []proc.FUSEFile { return proc.FUSEFiles(pid, old.fs.Device) })
	if err != nil {
		return err
	}
	if old.open() != nil { // every node is then unknown, and gets an error
		return nil
	}
	table.inherit(old.root, proc.Names, nil)
	for id, each := range uses {
		found, ok := old.describe(id)
		if !ok {
			continue
		}
		if found.writers == some && each.access < proc.Appends { // one that is being opened or closed
			each.access = proc.Updates
		}
		if each.appendedTo > found.attr.Size { // a stat has made the kernel forget what the daemon had yet to store
			each.access = proc.Updates
		}
		table.inherit(found, each.access, each.holders)
		// The kernel goes up by itself, and then asks about a directory that nobody had.
		for found.attr.IsDir() && found.id != old.root.id {
			if found, ok = old.parent(found); !ok || table.get(found.id.ID) != nil {
				break
			}
			if _, used := uses[found.id]; !used {
				table.inherit(found, proc.Names, nil)
			}
		}
	}
	return nil
}

func readUses(u *users, filesOf func(pid int) []proc.FUSEFile) (map[proc.FUSENode]use, error) {
	type process struct {
		pid   int
		who   caller.Identity
		alive bool
		files []proc.FUSEFile
	}
	// This process has files there if it answers an earlier connection from this filesystem.
	pids := append(u.processes(), os.Getpid())
	read, threads := make(chan process, len(pids)), make(chan struct{}, maxRunning)
	for _, pid := range pids {
		go func() {
			threads <- struct{}{}
			defer func() { <-threads }()
			p := process{pid: pid, files: filesOf(pid)}
			p.who, p.alive = identityOf(pid)
			read <- p
		}()
	}
	uses := map[proc.FUSENode]use{}
	for range pids {
		var p process
		select {
		case p = <-read:
		case <-time.After(surveyTimeout):
			return nil, errSurveyTimeout
		}
		for _, file := range p.files {
			each := uses[file.FUSENode]
			each.appendedTo = max(each.appendedTo, file.AppendedTo)
			if each.access = max(each.access, file.Access); p.alive && p.pid != os.Getpid() {
				each.holders = including(each.holders, p.who)
			}
			uses[file.FUSENode] = each
		}
	}
	return uses, nil
}
