package report

import (
	"iter"
	"reflect"
	"strings"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// keysOf yields an event's log keys and their values, in the order of its fields.
func keysOf(e event.Event) iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		value := reflect.ValueOf(e)
		for _, field := range reflect.VisibleFields(value.Type()) {
			key, option, _ := strings.Cut(field.Tag.Get("json"), ",")
			v := value.FieldByIndex(field.Index)
			if key != "" && (option != "omitempty" || !v.IsZero()) && !yield(key, v.Interface()) {
				return
			}
		}
	}
}
