package report

import (
	"bytes"
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// capture returns a Log and its output. klog is one for the process, so these tests are not parallel.
func capture(t *testing.T, format Format) (*Log, *bytes.Buffer) {
	t.Cleanup(klog.CaptureState().Restore)
	var out bytes.Buffer
	log := NewLog(&out, format, 0, "n")
	var flags flag.FlagSet
	klog.InitFlags(&flags)
	require.NoError(t, flags.Parse([]string{"-logtostderr=false", "-one_output", "-stderrthreshold=FATAL"}))
	klog.SetOutput(&out)
	return log, &out
}

// filled returns an event of zero's type with no field left empty.
func filled(zero event.Event, text string) event.Event {
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Struct:
			for i := range v.NumField() {
				fill(v.Field(i))
			}
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0))
		case reflect.String:
			v.SetString(text)
		case reflect.Bool:
			v.SetBool(true)
		default:
			v.SetInt(int64(time.Second))
		}
	}
	v := reflect.New(reflect.TypeOf(zero)).Elem()
	fill(v)
	return v.Interface().(event.Event)
}

func TestEachEventIsOneHarmlessLine(t *testing.T) {
	const forged = `" event="Forged","event":"Forged" `
	for _, format := range []Format{Text, JSON} {
		t.Run(string(format), func(t *testing.T) {
			log, out := capture(t, format)
			log.Release()
			log.SetZone("z")
			for _, text := range []string{forged + "\x1b[2J\u009b\u202e\U000e0001\\", forged + "\r\n\u009b" + forged} {
				for _, zero := range event.Catalogue() {
					out.Reset()
					e := filled(zero, text)
					log.Write(e)
					line := strings.TrimSuffix(out.String(), "\n")
					require.Equal(t, -1, strings.IndexFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }), "%q", line)
					require.NotContains(t, line, `"Forged"`)
					require.Regexp(t, `event"?[:=]"`+event.Name(e)+`"."?node"?[:=]"n"."?zone"?[:=]"z"`, line)
					if format == JSON {
						parsed, err := event.Parse([]byte(line))
						require.NoError(t, err)
						require.Equal(t, e, parsed)
					}
				}
			}
		})
	}
}

func TestLevelsAreThoseOfTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/events.md")
	require.NoError(t, err)
	log, out := capture(t, Text)
	log.Release()
	for _, e := range event.Catalogue() {
		out.Reset()
		log.Write(e)
		level := map[byte]string{'I': "info", 'E': "error"}[out.Bytes()[0]]
		assert.True(t, bytes.Contains(manual, []byte("| `"+event.Name(e)+"` | "+level+" |")), "%s is logged as %s", event.Name(e), level)
	}
}

func TestVolumeEventsWaitForMonitorStarted(t *testing.T) {
	log, out := capture(t, JSON)
	for _, e := range []event.Event{event.VolumeUnhealthy{}, event.WatchDegraded{}, event.RepairSkipped{}, event.MonitorStarted{}, event.VolumeRemoved{}} {
		log.Write(e)
	}
	log.Release()
	var names []string
	for line := range bytes.Lines(out.Bytes()) {
		e, err := event.Parse(line)
		require.NoError(t, err)
		names = append(names, event.Name(e))
	}
	assert.Equal(t, []string{"WatchDegraded", "MonitorStarted", "VolumeUnhealthy", "RepairSkipped", "VolumeRemoved"}, names)
}

func TestMonitorThatNeverStartsStillLogsWhatItFound(t *testing.T) {
	log, out := capture(t, JSON)
	log.Write(event.VolumeUnhealthy{})
	require.Empty(t, out.String())
	log.Release()
	assert.Contains(t, out.String(), "VolumeUnhealthy")
}
