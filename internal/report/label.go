package report

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	maxLabel = 200
	// maxNames is far more than the drivers or providers of any node.
	maxNames = 64
	// overflow is no valid name of either.
	overflow = "(other)"
)

// label makes text fit to be a label's value. Different texts stay different,
// since two equal series would fail the whole scrape.
func label(text string) string {
	if len(text) <= maxLabel && utf8.ValidString(text) {
		return text
	}
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%s~%x", strings.ToValidUTF8(text[:min(len(text), maxLabel-17)], ""), sum[:8])
}

// names bounds the values of a label on counters, whose series are never removed.
type names struct {
	mu   sync.Mutex
	seen map[string]bool
}

// admit returns the label for a name, and whether this is the first time.
func (n *names) admit(name string) (value string, first bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if value = label(name); !n.seen[value] && len(n.seen) >= maxNames {
		value = overflow
	}
	if n.seen == nil {
		n.seen = map[string]bool{}
	}
	first, n.seen[value] = !n.seen[value], true
	return value, first
}
