package pods

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

func annotated(policy corev1.RestartPolicy, containers, inits []corev1.Container) *corev1.Pod {
	statuses := func(specs []corev1.Container) (all []corev1.ContainerStatus) {
		for _, c := range specs {
			all = append(all, corev1.ContainerStatus{Name: c.Name, ContainerID: "cri-o://" + c.Name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}})
		}
		return all
	}
	p := &corev1.Pod{
		Spec:   corev1.PodSpec{RestartPolicy: policy, Containers: containers, InitContainers: inits},
		Status: corev1.PodStatus{ContainerStatuses: statuses(containers), InitContainerStatuses: statuses(inits)},
	}
	p.Annotations = map[string]string{AfterRepairAnnotation: "restart"}
	return p
}

func TestOnlyContainersThatKubeletAlwaysRestartsCountAsSuch(t *testing.T) {
	always, never := new(corev1.ContainerRestartPolicyAlways), new(corev1.ContainerRestartPolicyNever)
	containers := []corev1.Container{{Name: "app"}, {Name: "always", RestartPolicy: always}, {Name: "never", RestartPolicy: never}}
	inits := []corev1.Container{{Name: "init"}, {Name: "sidecar", RestartPolicy: always}}
	for policy, want := range map[corev1.RestartPolicy][]string{
		corev1.RestartPolicyAlways:    {"app", "always", "sidecar"},
		corev1.RestartPolicyOnFailure: {"always", "sidecar"},
		corev1.RestartPolicyNever:     {"always", "sidecar"},
	} {
		var got []string
		for _, c := range afterRepairOf(annotated(policy, containers, inits)).Containers {
			if c.AlwaysRestarted {
				got = append(got, c.ID)
			}
		}
		assert.Equal(t, want, got, policy)
	}
}

func TestStopSignalAndGracePeriodAreThePods(t *testing.T) {
	quits := &corev1.Lifecycle{StopSignal: new(corev1.SIGQUIT)}
	p := annotated(corev1.RestartPolicyAlways, []corev1.Container{{Name: "plain"}, {Name: "spec", Lifecycle: quits}, {Name: "image"}, {Name: "ended"}}, nil)
	p.Status.ContainerStatuses[2].StopSignal, p.Status.ContainerStatuses[3].State.Running = new(corev1.SIGINT), nil
	var got []corev1.Signal
	for _, c := range afterRepairOf(p).Containers {
		got = append(got, c.StopSignal)
	}
	assert.Equal(t, []corev1.Signal{corev1.SIGTERM, corev1.SIGQUIT, corev1.SIGINT}, got)

	assert.Equal(t, 30*time.Second, afterRepairOf(p).GracePeriod)
	p.Spec.TerminationGracePeriodSeconds = new(int64(math.MaxInt64))
	assert.Greater(t, afterRepairOf(p).GracePeriod, 24*time.Hour)
}
