package proc

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func startSleeper(t *testing.T) *exec.Cmd {
	child := exec.Command("sleep", "1h")
	require.NoError(t, child.Start())
	t.Cleanup(func() { _ = child.Process.Kill(); _ = child.Wait() })
	return child
}

func TestGlanceFindsNewProcessesAndTakesNoOlderOneToHaveEnded(t *testing.T) {
	var census Census
	var visited []int
	visit := func(pid int) bool { visited = append(visited, pid); return true }
	_, err := census.Sweep(visit)
	require.NoError(t, err)

	child := startSleeper(t)
	visited = nil
	ended, err := census.Glance(visit)
	require.NoError(t, err)
	assert.Contains(t, visited, child.Process.Pid)
	assert.NotContains(t, visited, os.Getpid())
	assert.NotContains(t, ended, 1)

	require.NoError(t, child.Process.Kill())
	_ = child.Wait()
	ended, err = census.Glance(visit)
	require.NoError(t, err)
	assert.Contains(t, ended, child.Process.Pid)
}

func TestGlanceListsAllOncePIDsHaveWrappedAround(t *testing.T) {
	var census Census
	_, err := census.Sweep(func(int) bool { return true })
	require.NoError(t, err)
	child := startSleeper(t)
	census.newest = 1 << 23 // above any pid_max
	found := false
	_, err = census.Glance(func(pid int) bool { found = found || pid == child.Process.Pid; return true })
	require.NoError(t, err)
	assert.True(t, found)
}

func TestListingOfNewPIDsLeavesOldOnesOut(t *testing.T) {
	pid := startSleeper(t).Process.Pid
	pids, err := listPIDsBetween(pid, pid)
	require.NoError(t, err)
	assert.Contains(t, pids, pid)
	pids, err = listPIDsBetween(pid+1000, pid+2000)
	require.NoError(t, err)
	assert.NotContains(t, pids, pid)
}

func TestListingOfNewPIDsWorksFromAnyLowPID(t *testing.T) {
	for first := range 300 {
		pids, err := listPIDsBetween(first, os.Getpid())
		require.NoError(t, err)
		if first <= os.Getpid() {
			require.Contains(t, pids, os.Getpid(), "from %d", first)
		}
	}
}
