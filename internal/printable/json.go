package printable

import (
	"fmt"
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
