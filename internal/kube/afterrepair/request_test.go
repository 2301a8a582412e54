package afterrepair

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

func TestValuesAreParsed(t *testing.T) {
	for value, want := range map[string]request{
		"": {}, "ignore": {action: ignore}, "restart": {action: restart},
		"signal:USR1": {sendSignal, corev1.SIGUSR1}, "signal:SIGHUP": {sendSignal, corev1.SIGHUP},
	} {
		got, err := parse(value)
		require.NoError(t, err, value)
		assert.Equal(t, want, got, value)
	}
}

func TestWrongValueAsksForNothing(t *testing.T) {
	for _, value := range []string{
		"Restart", " ignore", "USR1", "SIGUSR1", "signal", "signal:", "signal:usr1", "signal:10", "signal:USR1,restart",
		"signal:KILL", "signal:STOP", "signal:SEGV", "restart\n", strings.Repeat("x", 1<<16),
	} {
		got, err := parse(value)
		require.Error(t, err, value)
		assert.Zero(t, got)
		assert.Less(t, len(err.Error()), 200)
		assert.NotContains(t, err.Error(), "\n")
	}
}

func TestEverySignalHasItsNumber(t *testing.T) {
	for name, want := range map[corev1.Signal]unix.Signal{
		corev1.SIGQUIT: unix.SIGQUIT, corev1.SIGIOT: unix.SIGABRT, corev1.SIGRTMIN: 34, corev1.SIGRTMINPLUS3: 37,
		corev1.SIGRTMAXMINUS1: 63, corev1.SIGRTMAX: 64, "SIGRTMAX+1": 0, "SIGRTMINx": 0, "SIGNONE": 0, "": 0,
	} {
		assert.Equal(t, want, numberOf(name), name)
	}
	for _, name := range requestable() {
		assert.NotZero(t, numberOf(corev1.Signal("SIG"+name)), name)
	}
}
