package event

import (
	"encoding/json"
	"reflect"
	"strconv"
	"time"
)

// Event is one change of state. Use a type switch to get at its fields.
type Event interface {
	// Summary says what happened, in words that are the same for every event of a type.
	Summary() string
}

// Sink receives events. It is called from many goroutines, and must neither
// block nor call back into whatever sent the event.
type Sink func(Event)

// Emit sends e. A nil Sink discards it.
func (s Sink) Emit(e Event) {
	if s != nil {
		s(e)
	}
}

// Duration is a time.Duration that is logged as text, such as "1.5s".
type Duration time.Duration

// String rounds to microseconds.
func (d Duration) String() string { return time.Duration(d).Round(time.Microsecond).String() }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil {
		// A JSON decoder adds the name of the key to an error of this type, and to no other.
		return &json.UnmarshalTypeError{Value: strconv.Quote(string(text)), Type: reflect.TypeFor[Duration]()}
	}
	*d = Duration(parsed)
	return nil
}
