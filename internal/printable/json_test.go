package printable

import (
	"bytes"
	"encoding/json"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"
)

func FuzzEscapeJSON(f *testing.F) {
	f.Add("a\u0085b\u202e\U000e0001\x7f\n\\\xff")
	f.Fuzz(func(t *testing.T, value string) {
		plain, err := json.Marshal(value)
		require.NoError(t, err)
		safe := EscapeJSON(plain)
		require.JSONEq(t, string(plain), string(safe))
		require.False(t, bytes.ContainsFunc(safe, func(r rune) bool { return !unicode.IsPrint(r) }))
	})
}
