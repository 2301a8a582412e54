package operator

import (
	"net"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

func TestDoctorTellsAPodsNetworkFromAServerThatIsDown(t *testing.T) {
	sandbox.NeedOffline(t)
	b := newBed(t)
	// The configuration refuses 127.0.0.1. This address exists only in the sandbox's network.
	output, err := exec.Command(sandbox.NeedProgram(t, "ip"), "address", "replace", "192.0.2.1/32", "dev", "lo").CombinedOutput()
	require.NoError(t, err, "%s", output)
	server, err := net.Listen("tcp", "192.0.2.1:0")
	require.NoError(t, err)
	defer func() { _ = server.Close() }()
	b.app("")
	config := b.configure("failover: [{driver: " + driver.DefaultName + ", volumes: '*', alternatives: [{address: '" + server.Addr().String() + "', volumeContext: {server: b}}]}]")
	inPod := func() string {
		cmd := b.Command("doctor", config, healIt)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		return run(t, cmd).out
	}

	assert.NotContains(t, b.exits(1, "doctor", config, healIt).out, "failover address")
	assert.Regexp(t, `FAIL +repair .*failover address 192.0.2.1:\d+ answers the node, but not this pod.*\n.*\n.*\n +Helm values:\n +hostNetwork: true\n`, inPod())

	require.NoError(t, server.Close())
	down := inPod()
	assert.Regexp(t, `FAIL +repair .*failover address \S+ does not answer the node`, down)
	assert.NotContains(t, down, "hostNetwork")
}
