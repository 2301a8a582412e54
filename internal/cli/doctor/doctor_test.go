package doctor

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// These are the nodes that a test cannot make. test/operator has those that it can.
func TestEachLackHasItsLevelConsequenceAndFix(t *testing.T) {
	old := kernel{release: "5.2", mayMount: true}.assess(Fail)
	require.Len(t, old, 3)
	const reporting capabilities = 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_SYS_ADMIN // the chart's default
	rules := assessFailover(
		[]repair.Failover{{Driver: "d", Volumes: "*"}, {Driver: "d", Volumes: "v"}, {Driver: "other", Volumes: "*"}},
		[]volume.Volume{{ID: volume.ID{Driver: "d", Handle: "v"}}})
	for _, c := range []struct {
		got   Finding
		level Level
		found string
	}{
		{old[0], Fail, "no openat2"},
		{old[1], Warn, "no MOVE_MOUNT_BENEATH"},
		{old[2], Warn, "no pidfd_open"},
		{kernel{openat2: true, pidfd: true}.assess(Fail)[0], Warn, "cannot be asked"},
		{kernel{openat2: true, pidfd: true, beneath: true}.assess(Fail)[0], OK, "has openat2"},
		{(^capabilities(1 << unix.CAP_SYS_PTRACE)).assess(Warn), Fail, "lacks CAP_SYS_PTRACE"},
		{reporting.assess(Warn), Warn, "lacks CAP_SYS_CHROOT, CAP_DAC_OVERRIDE"},
		{reporting.assess(Fail), Fail, "lacks CAP_SYS_CHROOT, CAP_DAC_OVERRIDE"},
		{(reporting &^ (1 << unix.CAP_DAC_READ_SEARCH)).assess(Warn), Fail, "CAP_DAC_OVERRIDE"},
		{kernel{}.assess(Warn)[0], Warn, "no openat2"},
		{selinux{true, "system_u:system_r:container_t:s0:c1,c2"}.assess(), Warn, "container_t"},
		{selinux{true, ""}.assess(), Warn, "confined"},
		{selinux{true, "system_u:system_r:spc_t:s0"}.assess(), OK, "spc_t"},
		{selinux{false, "system_u:system_r:container_t:s0"}.assess(), OK, "not enforcing"},
		{inotify{"128", "8192", unix.EMFILE}.assess(), Warn, "128 instances"},
		{assessPropagation(mount.Entry{Slave: true, Shared: true}, Fail), Warn, "only receives"},
		{assessPropagation(mount.Entry{Slave: true}, Warn), Warn, "only receives"},
		{assessPropagation(mount.Entry{Slave: true}, Fail), Fail, "only receives"},
		{rules[0], OK, "failover[0]"},
		{rules[1], Warn, "an earlier rule"},
		{rules[2], Warn, "matches no volume"},
		{examineStateDir("/dev/null/state"), Fail, "cannot be written to"},
	} {
		assert.Contains(t, c.got.Found, c.found)
		assert.Equal(t, c.level, c.got.Level, c.found)
		assert.Equal(t, c.level != OK, c.got.Consequence != "" && c.got.Fix != "", c.found)
	}
}
