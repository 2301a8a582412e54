package operator

import (
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/cli/doctor"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
)

func TestDoctorPassesAFitNodeWithoutProbing(t *testing.T) {
	b := newBed(t)
	v, _, _ := b.app("fs-0123:/a")
	config := filepath.Join(b.HostPath(), "config.yaml")
	text := "failover:\n"
	for _, glob := range []string{"fs-0123*", "fs-9999*", "*"} {
		text += "- {driver: " + driver.DefaultName + ", volumes: '" + glob + "', alternatives: [{volumeContext: {server: b}}]}\n"
	}
	require.NoError(t, os.WriteFile(config, []byte(text), 0o600))
	v.SetFaults(filesystem.Faults{Hang: true})

	var findings []doctor.Finding
	require.NoError(t, json.Unmarshal([]byte(b.exits(0, "doctor", "--config="+config, "-o", "json").out), &findings))
	assert.Zero(t, v.Stats().Hanging)
	levels := map[string][]doctor.Level{}
	for _, f := range findings {
		levels[f.Topic] = append(levels[f.Topic], f.Level)
	}
	for _, topic := range []string{"privileges", "host PIDs", "state directory", "kubelet directory", "mount propagation", "configuration"} {
		assert.Equal(t, []doctor.Level{doctor.OK}, levels[topic], topic)
	}
	for _, topic := range []string{"kernel", "SELinux", "inotify"} { // these are the machine's
		assert.NotEmpty(t, levels[topic], topic)
	}
	assert.Equal(t, []doctor.Level{doctor.OK, doctor.Warn, doctor.Warn}, levels["failover"])
}

func TestDoctorGivesEachLackItsConsequenceAndFix(t *testing.T) {
	b := newBed(t)
	const advice = `.*\n +Consequence: .+\n +Fix: .*`
	assert.Regexp(t, `FAIL +kubelet directory`+advice+`--root-dir`, b.exits(1, "doctor", "--kubelet-dir="+b.HostPath()).out)

	config := filepath.Join(b.HostPath(), "config.yaml")
	require.NoError(t, os.WriteFile(config, []byte("pasued: true\n"), 0o600))
	assert.Regexp(t, `FAIL +configuration .*pasued`+advice, b.exits(1, "doctor", "--config="+config).out)

	contained := b.Command("doctor")
	contained.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	assert.Regexp(t, `FAIL +host PIDs`+advice+`hostPID`, run(t, contained).out)

	require.NoError(t, unix.Mount("", b.Dir, "", unix.MS_PRIVATE, ""))
	assert.Regexp(t, `FAIL +mount propagation`+advice+`Bidirectional`, b.exits(1, "doctor").out)
}
