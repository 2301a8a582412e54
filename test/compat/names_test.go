package compat

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"
)

// names holds what differs from one run of a workload to the next. A fixture
// is the release's own bytes, with storedNames in place of those of its run.
type names struct {
	node, pod, volume, emptyDir, container, containerID string
	pid                                                 int
	namespace, volumeDevice, nodeDevice                 uint64
	now                                                 time.Time
}

var storedNames = names{
	node: "/the-node", pod: "the-pod", volume: "the-pv", emptyDir: "the-emptydir", container: "the-container", containerID: "the-cgroup",
	pid: 90001, namespace: 900000002, volumeDevice: 90003, nodeDevice: 90004, now: time.Date(2026, 1, 1, 0, 0, 0, 1, time.UTC),
}

func (w *workload) names() names {
	process := fmt.Sprint("/proc/", w.container.PID())
	var namespace, node unix.Stat_t
	require.NoError(w.t, unix.Stat(process+"/ns/mnt", &namespace))
	require.NoError(w.t, unix.Stat(w.cache, &node))
	data := w.container.Mounts().At("/data")[0]
	return names{
		node: w.Dir, pod: w.pod.UID, volume: w.volume.Name, emptyDir: filepath.Base(w.cache), container: w.container.Spec.Name,
		containerID: regexp.MustCompile(`[0-9a-f]{64}`).FindString(read(w.t, process+"/cgroup")),
		pid:         w.container.PID(), namespace: namespace.Ino,
		volumeDevice: unix.Mkdev(uint32(data.Major), uint32(data.Minor)), nodeDevice: node.Dev, now: time.Now(),
	}
}

// spelt returns each name as it appears in a file.
func (n names) spelt() []string {
	return []string{
		n.node, n.pod, n.volume, n.emptyDir, n.container, n.containerID, fmt.Sprintf(`"pids":[%d]`, n.pid), fmt.Sprint(n.namespace),
		fmt.Sprintf(`"device":%d,`, n.volumeDevice), fmt.Sprintf(`"device":%d,`, n.nodeDevice),
	}
}

var (
	storedTime    = regexp.MustCompile(`"at":"[^"]+"`)
	storedRequest = regexp.MustCompile(`"request":"[^"]+"`)
)

// rename returns a state file or a mount table with the names of another run.
func rename(t *testing.T, text string, from, to names) string {
	var pairs []string
	for i, old := range from.spelt() {
		pairs = append(pairs, old, to.spelt()[i])
	}
	replacer := strings.NewReplacer(pairs...)
	text = storedRequest.ReplaceAllStringFunc(text, func(field string) string {
		request, err := base64.StdEncoding.DecodeString(strings.Split(field, `"`)[3])
		require.NoError(t, err)
		return `"request":"` + base64.StdEncoding.EncodeToString(replaceInFields(t, request, replacer)) + `"`
	})
	return storedTime.ReplaceAllString(replacer.Replace(text), `"at":"`+to.now.Format(time.RFC3339Nano)+`"`)
}

// replaceInFields changes the top-level fields of a protobuf message, which is where CSI has its paths.
func replaceInFields(t *testing.T, message []byte, replacer *strings.Replacer) (changed []byte) {
	for len(message) > 0 {
		_, kind, length := protowire.ConsumeField(message)
		require.Positive(t, length)
		if _, _, tag := protowire.ConsumeTag(message); kind == protowire.BytesType {
			value, _ := protowire.ConsumeString(message[tag:])
			changed = protowire.AppendString(append(changed, message[:tag]...), replacer.Replace(value))
		} else {
			changed = append(changed, message[:length]...)
		}
		message = message[length:]
	}
	return changed
}
