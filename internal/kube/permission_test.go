package kube_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csi-medic/csi-medic/internal/kube"
)

func TestRefusalByAdmissionIsNotCalledAMissingPermission(t *testing.T) {
	explain := func(reason string) string {
		return kube.EvictPod("shop").Explain("web", apierrors.NewForbidden(corev1.Resource("pods"), "web", errors.New(reason))).Error()
	}
	assert.Contains(t, explain(`User "monitor" cannot create resource "pods/eviction"`), "eviction.enabled")
	for _, reason := range []string{
		"ValidatingAdmissionPolicy 'csi-medic' with binding 'csi-medic' denied request: no", `admission webhook "guard.example" denied the request: no`,
	} {
		assert.Contains(t, explain(reason), reason)
		assert.NotContains(t, explain(reason), "eviction.enabled")
	}
}
