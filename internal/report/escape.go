package report

import (
	"encoding/json"
	"io"

	"github.com/csi-medic/csi-medic/internal/printable"
)

// escapingWriter takes whole lines of JSON.
type escapingWriter struct{ out io.Writer }

func (w escapingWriter) Write(line []byte) (int, error) {
	_, err := w.out.Write(printable.EscapeJSON(line))
	return len(line), err
}

// escaped is a value that klog's text format writes as JSON, on one line.
type escaped struct{ value any }

// MarshalJSON implements json.Marshaler.
func (e escaped) MarshalJSON() ([]byte, error) {
	text, err := json.Marshal(e.value)
	return printable.EscapeJSON(text), err
}
