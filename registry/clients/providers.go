package clients

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// providerName is the Secrets Store driver's rule, less the empty name.
var providerName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,30}$`)

// NewProviders returns a cache of Secrets Store providers. The provider NAME is
// the first NAME.sock in opts.Dirs that answers.
func NewProviders(opts Options) *Cache {
	c := newCache(opts)
	c.locator = providerDirs(c.opts.Dirs)
	c.events = opts.Events
	c.health = &providerHealth{cache: c, timeout: providerHealthTimeout}
	return c
}

// ProviderOf returns the name of the provider whose socket would lie at path, if there can be one.
func ProviderOf(path string) (name string, ok bool) {
	name, ok = strings.CutSuffix(filepath.Base(path), ".sock")
	return name, ok && providerName.MatchString(name)
}

// providerDirs locates providers by the names of their sockets.
type providerDirs []string

func (providerDirs) key(name string) (string, error) {
	if !providerName.MatchString(name) {
		return "", fmt.Errorf("%w %q: a provider's has 1 to 30 letters, digits, dashes and underscores", ErrInvalidName, name)
	}
	return name, nil
}

func (dirs providerDirs) sockets(_ context.Context, name string) []string {
	paths := make([]string, len(dirs))
	for i, dir := range dirs {
		paths[i] = filepath.Join(dir, name+".sock")
	}
	return paths
}

func (dirs providerDirs) names(context.Context) []string { return dirs.notice("") }

func (dirs providerDirs) notice(path string) (names []string) {
	add := func(path string) {
		if name, ok := ProviderOf(path); ok {
			names = append(names, name)
		}
	}
	if path != "" {
		add(path)
		return names
	}
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // it need not exist yet
		for _, entry := range entries {
			add(entry.Name())
		}
	}
	return names
}
