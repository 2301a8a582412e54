//go:build cluster

package cluster

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	chart        = "../../deploy/helm/csi-medic"
	monitorLabel = "app.kubernetes.io/name=csi-medic"
)

// install installs or upgrades the chart, with these values beside the defaults.
func (l lab) install(values ...string) {
	l.Helper()
	// The poll is too slow to notice anything, so each fault is noticed by an event.
	args := []string{"upgrade", "--install", "csi-medic", chart, "--reset-values", "--set", "pollInterval=1h"}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	l.helm(args...)
}

// helm installs or upgrades a chart, and waits for the monitor.
func (l lab) helm(args ...string) {
	l.Helper()
	l.must(l.node(append([]string{"helm", "-n", "kube-system"}, args...)...))
	l.kubectl("-n", "kube-system", "rollout", "status", "daemonset/csi-medic", "--timeout=90s")
	l.awaitMonitor()
}

func (l lab) uninstall() {
	l.Helper()
	l.must(l.node("helm", "uninstall", "csi-medic", "-n", "kube-system", "--ignore-not-found"))
	l.await("the monitor to go", func() bool { return l.monitorPod() == "" })
}

// awaitMonitor waits until the monitor has one pod, and that one is ready.
func (l lab) awaitMonitor() {
	l.Helper()
	l.await("the monitor's one pod to be ready", func() bool {
		pods := strings.Fields(l.kubectl("-n", "kube-system", "get", "pods", "-l", monitorLabel,
			"-o", "jsonpath={.items[*].metadata.uid} {.items[*].status.containerStatuses[0].ready}"))
		if len(pods) != 2 || pods[1] != "true" {
			return false
		}
		*l.monitorUID = pods[0]
		return true
	})
}

func (l lab) installRepairing(values ...string) {
	l.Helper()
	l.install(append([]string{"heal={plain,full,proxied}", "secretNamespaces={default}"}, values...)...)
}

func (l lab) monitorPod() string {
	return l.kubectl("-n", "kube-system", "get", "pods", "-l", monitorLabel, "-o", "name")
}

// restartMonitor returns once the old pod has gone and its successor is ready.
func (l lab) restartMonitor() {
	l.Helper()
	l.kubectl("-n", "kube-system", "delete", l.monitorPod(), "--timeout=60s")
	l.awaitMonitor()
}

// monitorLog reads the files that kubelet keeps for the monitor's latest pod.
func (l lab) monitorLog() string {
	var log strings.Builder
	paths, _ := filepath.Glob(l.onNode("/var/log/pods/kube-system_csi-medic-*_" + *l.monitorUID + "/csi-medic/*.log"))
	for _, path := range paths {
		text, _ := os.ReadFile(path) // its pod may just have gone
		for line := range strings.Lines(string(text)) {
			if _, rest, ok := strings.Cut(line, " F "); ok {
				log.WriteString(rest)
			}
		}
	}
	return log.String()
}

func logged[E event.Event](l lab) (events []E) {
	for line := range strings.Lines(l.monitorLog()) {
		parsed, _ := event.Parse([]byte(line))
		if e, ok := parsed.(E); ok {
			events = append(events, e)
		}
	}
	return events
}

// awaitEvent returns the first event of its type about a volume that passes each test.
func awaitEvent[E event.OfVolume](l lab, handle string, tests ...func(E) bool) (found E) {
	l.Helper()
	l.await(event.Name(found)+" of "+handle, func() bool {
		for _, found = range logged[E](l) {
			passes := found.Subject().Handle == handle
			for _, test := range tests {
				passes = passes && test(found)
			}
			if passes {
				return true
			}
		}
		return false
	})
	return found
}
