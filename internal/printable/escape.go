package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// Escape escapes what could move the cursor, start a line or turn text around.
func Escape(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}
