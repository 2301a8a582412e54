// Package reexec runs this same program again as a child that has one job.
//
// The job's package takes the program over while it is initialised, so that a
// program that embeds the monitor need do nothing for it. How to talk to the child is left to that package.
package reexec

import (
	"os"
	"os/exec"
	"os/signal"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/internal/sys/resident"
)

// Job is the one argument of a child.
type Job string

// The jobs.
const (
	Probe Job = "probe-child"
	Hold  Job = "hold-child"
)

const program = "csi-medic"

// Command runs this very program, even if its file has been replaced. The child gets
// no other environment, which could hold secrets, and no working directory to keep busy.
func (j Job) Command(env ...string) *exec.Cmd {
	return &exec.Cmd{Path: "/proc/self/exe", Args: []string{program, string(j)}, Env: append(env, "GOGC=40"), Dir: "/"}
}

// TakeOver is for an init function. In a child with this job it calls run, and then exits. The packages
// that would be initialised later, most of Kubernetes's among them, then cost the child no memory.
func (j Job) TakeOver(run func()) {
	if len(os.Args) != 2 || os.Args[1] != string(j) {
		return
	}
	// A signal to the whole process group is for the parent, which still needs its children to finish its repairs.
	signal.Ignore(unix.SIGTERM, unix.SIGINT)
	resident.UnmapAfterStart()
	go func() {
		run()
		os.Exit(0)
	}()
	select {} // the main thread must never be the one that is stuck
}

// IsChild reports whether a process is some monitor's child.
func IsChild(pid int) bool {
	text, _ := os.ReadFile(proc.Path(pid, "cmdline"))
	job, _ := strings.CutPrefix(strings.TrimSuffix(string(text), "\x00"), program+"\x00")
	return Job(job) == Probe || Job(job) == Hold
}
