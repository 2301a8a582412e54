package watcher_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/csi-medic/csi-medic/watcher"
)

// A hint says only where to look. The receiver reads the truth itself.
func ExampleRun() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "vault.sock")

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	watcher.Run(ctx, watcher.Options{Dirs: []string{dir}}, func(watcher.Hint) {
		if ctx.Err() != nil {
			return
		}
		if _, err := os.Lstat(path); err == nil {
			fmt.Println("there")
			stop()
			return
		}
		fmt.Println("not there")
		if err := os.WriteFile(path, nil, 0o600); err != nil { // as another process would
			log.Fatal(err)
		}
	})
	// Output:
	// not there
	// there
}

// A probe whose server does not answer cannot hang its caller.
func ExampleProber() {
	serverReturns := make(chan struct{})
	defer close(serverReturns)
	// With nil in place of this function, the Prober asks the real mount.
	hung := func(watcher.Target, func()) (watcher.Usage, error) {
		<-serverReturns
		return watcher.Usage{}, nil
	}
	prober := watcher.NewProber(hung, 10*time.Millisecond)
	fmt.Println(prober.Probe(context.Background(), watcher.Target{Path: "/mnt/data"}, watcher.Hooks{}).Reason)
	// Output: Unresponsive
}
