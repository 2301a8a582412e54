package event

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// ErrUnknown is what Parse returns for a JSON line that holds no event of this
// release. Readers of a log tell it apart to skip such lines.
var ErrUnknown = errors.New("not a known event")

// Catalogue returns the zero value of every event.
func Catalogue() []Event {
	return []Event{
		MonitorStarted{}, Heartbeat{}, WatchDegraded{}, WatchRestored{},
		ConfigReloaded{}, ConfigRejected{}, PauseChanged{}, StateFailed{}, SecretsNotStored{}, LogLinesLost{},
		ProviderFound{}, ProviderMoved{}, ProviderLost{}, ProviderUnhealthy{}, ClientEvicted{},
		ProviderForgotten{}, OldSocketServed{}, OldSocketNotServed{}, OldSocketReleased{},
		VolumeUnhealthy{}, VolumeRecovered{}, VolumeRemoved{}, RepairSkipped{}, RemountFailed{},
		VolumeFailedOver{}, PodRestartNeeded{}, RecoveryStalled{}, FilesLeftBehind{}, PodEvicted{},
		VolumeUnknown{}, WritesMayBeLost{}, PodRecovered{}, PodRemoved{}, VolumeNotHeld{},
		ContainerSignaled{}, ContainerStopping{}, ContainerKilled{}, OpenFilesIgnored{}, AnnotationRejected{}, VolumeSplit{},
	}
}

// Name returns the value of e's "event" key.
func Name(e Event) string { return reflect.TypeOf(e).Name() }

// Parse reads one line of a JSON log.
func Parse(line []byte) (Event, error) {
	var head struct {
		Name string `json:"event"`
	}
	if err := json.Unmarshal(line, &head); err != nil {
		return nil, fmt.Errorf("parsing a log line: %w", err)
	}
	for _, zero := range Catalogue() {
		if Name(zero) != head.Name {
			continue
		}
		value := reflect.New(reflect.TypeOf(zero))
		if err := json.Unmarshal(line, value.Interface()); err != nil {
			return nil, fmt.Errorf("parsing event %s: %w", head.Name, err)
		}
		return value.Elem().Interface().(Event), nil
	}
	return nil, fmt.Errorf("%w: %q", ErrUnknown, head.Name)
}
