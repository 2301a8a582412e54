package operator

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/yaml"

	"github.com/csi-medic/csi-medic/internal/cli/doctor"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const healIt = "--heal=" + driver.DefaultName

// verdicts returns what doctor says of repairs, and requires its exit status.
func (b *bed) verdicts(code int, args ...string) (results []doctor.Result) {
	b.t.Helper()
	require.NoError(b.t, json.Unmarshal([]byte(b.exits(code, "doctor", append(args, "-o", "json")...).out), &results))
	return slices.DeleteFunc(results, func(r doctor.Result) bool { return r.Topic != "repair" })
}

// verdict requires that doctor says one thing of repairs, and returns its Helm values.
func (b *bed) verdict(level doctor.Level, found string, args ...string) (values string) {
	b.t.Helper()
	results := b.verdicts(map[doctor.Level]int{doctor.Fail: 1}[level], args...)
	require.Len(b.t, results, 1)
	assert.Equal(b.t, level, results[0].Level, results[0].Found)
	assert.Regexp(b.t, found, results[0].Found)
	text, err := yaml.Marshal(results[0].Values)
	require.NoError(b.t, err)
	return string(text)
}

func (b *bed) configure(text string) (flag string) {
	path := filepath.Join(b.HostPath(), "config.yaml")
	require.NoError(b.t, os.WriteFile(path, []byte(text), 0o600))
	return "--config=" + path
}

func TestDoctorFindsTheSecretsThatARunningMonitorLacks(t *testing.T) {
	b := newAPIBed(t, "data", "logs")
	b.api.Grant()
	b.putVolume("data", corev1.CSIPersistentVolumeSource{NodeStageSecretRef: &corev1.SecretReference{Namespace: "storage", Name: "stage"}})
	b.putVolume("logs", corev1.CSIPersistentVolumeSource{NodePublishSecretRef: &corev1.SecretReference{Namespace: "shop", Name: "publish"}})
	b.api.Put("/api/v1/namespaces/shop/secrets/publish", &corev1.Secret{Data: map[string][]byte{"key": []byte("private")}})
	b.api.Refuse("secrets/stage", http.StatusForbidden)
	const values = "heal:\n- " + driver.DefaultName + "\nsecrets:\n- shop/publish\n- storage/stage\n"

	unasked := b.verdicts(0, b.kubeconfig())
	require.Len(t, unasked, 2)
	assert.Contains(t, unasked[0].Found, "not in the monitor's --heal")
	assert.Empty(t, b.exits(0, "doctor", b.kubeconfig(), "-o", "values").out, "turning repairs on is a choice")

	b.daemonSet(healIt) // from here on, doctor gets no flag
	assert.Equal(t, values, b.verdict(doctor.Fail, "may not get the Secrets storage/stage$"))
	assert.Equal(t, values, b.exits(1, "doctor", "-o", "values").out)
	assert.Regexp(t, `FAIL +repair .*\n +Consequence: .+\n +Fix: .+\n +Helm values:\n +heal:\n`, b.exits(1, "doctor").out)

	b.api.Refuse("secrets/stage", 0)
	b.verdict(doctor.Fail, "do not exist: storage/stage$")
	assert.Contains(t, b.exits(1, "doctor", "-o", "values").err, "no value fixes this")

	b.api.Put("/api/v1/namespaces/storage/secrets/stage", &corev1.Secret{})
	calls := len(b.driver.Calls(driver.Stage, driver.Publish))
	b.verdict(doctor.OK, `a repair would work \(volumes: 2\); mode remount; no token is sent; .*shop/publish, storage/stage$`)
	assert.NotContains(t, b.exits(0, "doctor").out, "private")
	assert.Len(t, b.driver.Calls(driver.Stage, driver.Publish), calls)

	// What doctor passes is repaired, and what fails all the same is not passed.
	b.volumes["data"].KillDaemon()
	b.awaitVolume(b.volumes["data"], func(v report.VolumeStatus) bool {
		return healthy(v) && len(b.driver.Calls(driver.Stage, driver.Publish)) > calls
	})
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Message: "bucket is gone"})
	b.volumes["logs"].KillDaemon()
	b.awaitVolume(b.volumes["logs"], func(v report.VolumeStatus) bool { return v.Cause == event.AttemptsFail })
	b.verdict(doctor.Fail, "repairs are failing now.*bucket is gone")
}

func TestDoctorTellsEachDriversModeAndWhatElseIsInTheWay(t *testing.T) {
	b := newAPIBed(t, "data")
	b.api.Grant()
	verdict := func(level doctor.Level, found string, flags ...string) string {
		t.Helper()
		return b.verdict(level, found, append(flags, b.kubeconfig(), healIt)...)
	}
	mode := func(name string) string {
		return b.configure("drivers: {" + driver.DefaultName + ": {repair: " + name + "}}")
	}
	verdict(doctor.OK, "mode containers: the driver repairs the host", mode("containers"))
	assert.Equal(t, "config:\n  namespaces:\n  - other\n  - shop\n", verdict(doctor.Warn, "leaves out the namespaces shop", b.configure("namespaces: [other]")))

	b.putDriver(storagev1.CSIDriverSpec{RequiresRepublish: new(true)})
	verdict(doctor.OK, "mode containers: kubelet republishes")

	b.putDriver(storagev1.CSIDriverSpec{TokenRequests: []storagev1.TokenRequest{{Audience: "sts"}}})
	assert.Equal(t, "config:\n  drivers:\n    "+driver.DefaultName+":\n      repair: remount\n", verdict(doctor.Warn, "needs service account tokens"))
	verdict(doctor.OK, "mode remount", mode("remount"))

	b.putDriver(storagev1.CSIDriverSpec{})
	b.api.Refuse("csidrivers", http.StatusForbidden)
	assert.Contains(t, verdict(doctor.Fail, "permission to get csidrivers"), "heal:")
	b.api.Refuse("csidrivers", 0)
	verdict(doctor.Fail, "has none of the volume's pods on node other", "--node-name=other")

	b.driver.Kill()
	verdict(doctor.Fail, "reaching driver")
}

func TestDoctorPromisesNoRepairWhilePaused(t *testing.T) {
	b := newAPIBed(t, "data")
	b.api.Grant()
	b.verdict(doctor.OK, "lacks nothing but", b.kubeconfig(), healIt, b.configure("paused: true"))
	b.exits(0, "pause")
	b.verdict(doctor.OK, "lacks nothing but", b.kubeconfig(), healIt)
}

func TestDoctorNamesADriverThatItCouldNotExamine(t *testing.T) {
	b := newAPIBed(t, "data")
	b.api.Grant()
	results := b.verdicts(0, b.kubeconfig(), healIt, "--heal=misspelt")
	require.Len(t, results, 2)
	assert.Equal(t, doctor.Warn, results[0].Level)
	assert.Contains(t, results[0].Found, "misspelt: no pod on this node")
	assert.Contains(t, results[1].Found, "a repair would work")
}

func TestDoctorFailsAMonitorThatDoesNotAnswer(t *testing.T) {
	b := newBed(t)
	m := b.StartMonitor()
	m.Signal(unix.SIGSTOP)
	defer m.Signal(unix.SIGCONT)
	assert.Regexp(t, `FAIL +monitor +asking the monitor`, b.exits(1, "doctor").out)
}

func TestDoctorAskedAboutADriverAddsItToTheMonitors(t *testing.T) {
	b := newAPIBed(t, "data")
	b.api.Grant()
	b.daemonSet("--heal=other")
	assert.Equal(t, "heal:\n- other\n- "+driver.DefaultName+"\n", b.exits(1, "doctor", healIt, "-o", "values").out)
}

func TestDoctorBehindAProxyLooksForRecordedRequests(t *testing.T) {
	b := newBed(t)
	_, early, _ := b.app("early")
	b.proxy(healIt)
	b.app("late")
	assert.Equal(t, "{}\n", b.verdict(doctor.Fail, `mounted before the proxy.*\(volumes: 1, such as early\)`))
	early.Delete()
	b.verdict(doctor.OK, "would work.*requests are recorded")

	b.StartMonitor()
	b.verdict(doctor.OK, "the monitor in front of it repairs")
}
