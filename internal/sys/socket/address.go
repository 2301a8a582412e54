package socket

import (
	"path/filepath"
	"strings"
)

// PathOf returns the clean path of an endpoint that is a path, "unix:PATH" or "unix://PATH".
func PathOf(endpoint string) string {
	return filepath.Clean(strings.TrimPrefix(strings.TrimPrefix(endpoint, "unix://"), "unix:"))
}
