package report

import (
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
)

// EscapeJSON escapes what encoders let through and a terminal would obey, such
// as C1 controls and changes of direction. The value stays the same.
func EscapeJSON(text []byte) []byte {
	safe := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if r == '\n' || unicode.IsPrint(r) {
			safe = append(safe, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}

// escapingWriter takes whole lines of JSON.
type escapingWriter struct{ out io.Writer }

func (w escapingWriter) Write(line []byte) (int, error) {
	_, err := w.out.Write(EscapeJSON(line))
	return len(line), err
}

// escaped is a value that klog's text format writes as JSON, on one line.
type escaped struct{ value any }

// MarshalJSON implements json.Marshaler.
func (e escaped) MarshalJSON() ([]byte, error) {
	text, err := json.Marshal(e.value)
	return EscapeJSON(text), err
}
