package recorder

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/printable"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// maxMessage is the API server's limit on an Event's note.
const maxMessage = 1024

// notice is a log event in the words of a Kubernetes Event.
type notice struct {
	subject               event.Volume
	kind, reason, message string
	at                    time.Time
	// podOnly is true if it says nothing of the claim.
	podOnly bool
	// done holds the objects that need no further try.
	done []corev1.ObjectReference
}

// noticeOf reports false for an event that is no change of state to a pod's owner.
func noticeOf(e event.OfVolume) (notice, bool) {
	subject := e.Subject()
	n := notice{subject: subject, kind: corev1.EventTypeWarning, reason: event.Name(e), at: time.Now()}
	var detail string
	switch e := e.(type) {
	case event.VolumeUnhealthy:
		detail = fmt.Sprintf("%s: %s", e.Reason, e.Error)
	case event.VolumeRecovered:
		n.kind, detail = corev1.EventTypeNormal, fmt.Sprintf("after %v, action %s", e.Downtime, e.Action)
	case event.VolumeFailedOver:
		n.kind, detail = corev1.EventTypeNormal, fmt.Sprintf("alternative %d", e.Alternative)
	case event.VolumeSplit:
		detail = e.Detail
	case event.RepairSkipped:
		if e.Cause == event.DriverAway { // It mostly restarts. If not, RecoveryStalled follows.
			return n, false
		}
		detail = fmt.Sprintf("%s: %s", e.Cause, e.Detail)
	case event.RemountFailed:
		if e.Attempt > 1 {
			return n, false
		}
		detail = e.Error
	case event.PodRestartNeeded:
		detail = fmt.Sprintf("%s: %s", e.Cause, e.Detail)
	case event.RecoveryStalled:
		detail = fmt.Sprintf("%s: %s", e.Cause, e.Detail)
	case event.FilesLeftBehind:
		detail = fmt.Sprintf("%d under %s", e.Files, e.Path)
	case event.PodEvicted:
		detail = string(e.Cause)
	case event.VolumeUnknown:
		detail = e.Error
	case event.WritesMayBeLost:
		detail = "check what was written shortly before"
	case event.VolumeNotHeld:
		detail = fmt.Sprintf("%s: %s", e.Cause, e.Detail)
	case event.PodRecovered:
		n.kind, detail = corev1.EventTypeNormal, fmt.Sprintf("%s has ended", e.Cause)
	case event.PodRemoved:
		n.kind, detail = corev1.EventTypeNormal, string(e.Cause)
	case event.ContainerSignaled:
		n.kind, n.podOnly, detail = corev1.EventTypeNormal, true, fmt.Sprintf("%s to %s", e.Signal, e.Container)
	case event.ContainerStopping:
		n.kind, n.podOnly, detail = corev1.EventTypeNormal, true, fmt.Sprintf("%s to %s, and SIGKILL after %v", e.Signal, e.Container, e.GracePeriod)
	case event.ContainerKilled:
		n.podOnly, detail = true, e.Container
	case event.AnnotationRejected:
		n.podOnly, detail = true, fmt.Sprintf("%s: %s", e.Annotation, e.Error)
	default:
		return n, false
	}
	n.message = fit(fmt.Sprintf("%s (%s of %s): %s", e.Summary(), subject.Handle, subject.Driver, detail))
	return n, true
}

// fit cuts a message to the limit. It also escapes control characters, since a process can choose its name and kubectl prints the message.
func fit(message string) string {
	message = printable.Escape(message)
	return strings.ToValidUTF8(message[:min(len(message), maxMessage)], "")
}
