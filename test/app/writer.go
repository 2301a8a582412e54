package app

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"sync/atomic"
	"time"
)

// writer adds records to a file. It opens the file for each one, so it follows
// a replaced mount, and repeats a record until that is acknowledged.
type writer struct {
	acknowledged, failures atomic.Int64
	stopping, stopped      chan struct{}
}

func startWriter(path string, pause time.Duration) *writer {
	w := &writer{stopping: make(chan struct{}), stopped: make(chan struct{})}
	go func() {
		defer close(w.stopped)
		for {
			n := int(w.acknowledged.Load())
			data := record(n)
			if write(path, 0, data, int64(n*len(data)), true) == nil {
				w.acknowledged.Add(1)
			} else {
				w.failures.Add(1)
			}
			select {
			case <-w.stopping:
				return
			case <-time.After(pause):
			}
		}
	}()
	return w
}

func (w *writer) progress() Progress {
	return Progress{Acknowledged: int(w.acknowledged.Load()), Failures: int(w.failures.Load())}
}

func (w *writer) stop() Progress {
	close(w.stopping)
	<-w.stopped
	return w.progress()
}

// record returns a line of fixed length: a number and its checksum.
func record(n int) []byte {
	number := fmt.Appendf(nil, "%012d", n)
	return fmt.Appendf(number, " %x\n", sha256.Sum256(number))
}

// Verify checks that a writer's file holds every record that was acknowledged.
func Verify(path string, progress Progress) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("verifying records: %w", err)
	}
	for n := range progress.Acknowledged {
		var intact bool
		if data, intact = bytes.CutPrefix(data, record(n)); !intact {
			return fmt.Errorf("record %d of %d in %s is lost or damaged", n, progress.Acknowledged, path)
		}
	}
	return nil
}
