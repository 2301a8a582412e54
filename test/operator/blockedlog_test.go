package operator

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/deploy/subprocess"
	"github.com/csi-medic/csi-medic/internal/cli/control"
	"github.com/csi-medic/csi-medic/internal/pause"
	"github.com/csi-medic/csi-medic/internal/sys/backlog"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// fullPipe returns a pipe that takes no more until it is read.
func fullPipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	size, err := unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0)
	require.NoError(t, err)
	_, err = writer.WriteString(strings.Repeat("\n", size))
	require.NoError(t, err)
	return reader, writer
}

// startWithLog starts a monitor whose log the test cannot read, and returns a function that stops it.
func (b *bed) startWithLog(log *os.File, flags ...string) (stop func()) {
	cmd := b.Command("run", append(flags, "--provider-dir="+b.ProviderDir)...)
	if cmd.Stderr = log; b.Wrapper != nil {
		cmd.Path, cmd.Args = b.Wrapper[0], slices.Concat(b.Wrapper, cmd.Args)
	}
	require.NoError(b.t, cmd.Start())
	b.t.Cleanup(func() { _ = cmd.Process.Kill() })
	node.Eventually(b.t, "the monitor's socket", func() bool { return len(b.sockets()) == 1 })
	return func() {
		require.NoError(b.t, cmd.Process.Signal(unix.SIGTERM))
		node.Eventually(b.t, "the monitor to end", func() bool { return ended(cmd.Process.Pid) })
		require.NoError(b.t, cmd.Wait())
	}
}

// repairsAndDeletes has a volume repaired, and then deletes its pod.
func (b *bed) repairsAndDeletes() {
	v, pod, c := b.app("")
	b.awaitVolume(v, healthy)
	v.KillDaemon()
	node.Eventually(b.t, "the repair", func() bool { return works(c) })
	pod.Delete()
}

func TestBlockedLogHoldsUpNothing(t *testing.T) {
	for _, format := range []string{"text", "json"} {
		t.Run(format, func(t *testing.T) {
			b := newBed(t)
			_, log := fullPipe(t)
			stop := b.startWithLog(log, append(b.driver.UseProxy(), "--heal=*", "--logging-format="+format)...)
			b.repairsAndDeletes()
			stop()
		})
	}
}

func TestBlockedLogHoldsUpNothingOfASubprocess(t *testing.T) {
	b := newBed(t)
	_, log := fullPipe(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	recovered := make(chan struct{}, 1)
	m, err := subprocess.Start(ctx, subprocess.Options{
		Path: node.MonitorBinary(t), Args: append(append(b.ownDirs(), b.driver.UseProxy()...), "--heal=*"), Log: log,
		Events: func(e event.Event) {
			if _, ok := e.(event.VolumeRecovered); ok {
				recovered <- struct{}{}
			}
		},
	})
	require.NoError(t, err)
	b.repairsAndDeletes()
	<-recovered
	stop()
	m.Wait()
}

func TestLostLinesAreCountedAndAnnounced(t *testing.T) {
	b := newBed(t)
	limit := sandbox.CapMemory(t, sandbox.ChartMemory)
	b.Wrapper, b.Binary = limit.Wrapper(), node.ShippedMonitorBinary(t)
	reader, log := fullPipe(t)
	const nameLength, switches = 100_000, 60 // each line has the node's name
	require.Greater(t, nameLength*switches, backlog.MaxBytes)
	defer b.startWithLog(log, "--node-name="+strings.Repeat("n", nameLength), "--http-endpoint=127.0.0.1:0")()
	for i := range switches {
		require.NoError(t, pause.Switch{StateDir: b.StateDir}.Set(i%2 == 0))
		_, err := control.AnnouncePause(t.Context(), b.StateDir)
		require.NoError(t, err)
	}

	require.NoError(t, reader.SetReadDeadline(time.Now().Add(node.WaitLimit)))
	lines, endpoint, written, lost := bufio.NewScanner(reader), "", 0, 0
	lines.Buffer(nil, 2*nameLength)
	for lost == 0 && lines.Scan() {
		endpoint = cmp.Or(endpoint, regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(lines.Text()))
		written += strings.Count(lines.Text(), `event="PauseChanged"`)
		if _, count, found := strings.Cut(lines.Text(), " lines="); found {
			assert.Regexp(t, `^E.* event="LogLinesLost"`, lines.Text()[:200])
			_, _ = fmt.Sscan(count, &lost)
		}
	}
	require.NotZero(t, lost)
	assert.Equal(t, switches, written+lost)
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + endpoint + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Regexp(t, fmt.Sprintf(`\ncsi_medic_log_lines_lost_total{.*} %d\n`, lost), string(page))
}
