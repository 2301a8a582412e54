package afterrepair

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/kube/pods"
)

type action int

const (
	noAction action = iota
	ignore
	sendSignal
	restart
)

// request is what a pod's annotation asks for.
type request struct {
	action action
	// signal is set for sendSignal.
	signal corev1.Signal
}

// requestable leaves out the signals that a program cannot handle, that suspend it, or that tell of a crash.
func requestable() []string {
	return []string{"HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "WINCH"}
}

func parse(value string) (request, error) {
	name, isSignal := strings.CutPrefix(value, "signal:")
	switch name = strings.TrimPrefix(name, "SIG"); {
	case value == "":
		return request{}, nil
	case value == "ignore":
		return request{action: ignore}, nil
	case value == "restart":
		return request{action: restart}, nil
	case isSignal && slices.Contains(requestable(), name):
		return request{action: sendSignal, signal: corev1.Signal("SIG" + name)}, nil
	default:
		return request{}, fmt.Errorf("%.64q is not restart, ignore or signal:NAME, where NAME is one of %s", value, strings.Join(requestable(), ", "))
	}
}

// Ignores reports whether a pod, which may be nil, says that its application copes with files on an old mount.
func Ignores(p *pods.Pod) bool { return p != nil && p.AfterRepair.Value == "ignore" }

// numberOf knows every name that the API allows for a stop signal on Linux. It returns 0 for any other.
func numberOf(name corev1.Signal) unix.Signal {
	const lowestRealTime, highestRealTime = 34, 64 // as the C library and the runtimes count
	for prefix, base := range map[string]int{"SIGRTMIN": lowestRealTime, "SIGRTMAX": highestRealTime} {
		if rest, ok := strings.CutPrefix(string(name), prefix); ok {
			offset, err := strconv.Atoi(rest)
			if number := base + offset; (rest == "" || err == nil) && number >= lowestRealTime && number <= highestRealTime {
				return unix.Signal(number)
			}
		}
	}
	if number, ok := map[corev1.Signal]unix.Signal{corev1.SIGCLD: unix.SIGCHLD, corev1.SIGIOT: unix.SIGABRT, corev1.SIGPOLL: unix.SIGIO}[name]; ok {
		return number
	}
	return unix.SignalNum(string(name))
}
