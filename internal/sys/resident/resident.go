// Package resident keeps down what a process has in memory. The heap is left to Go's runtime.
package resident

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// startTakes leaves time for the first calls and messages, for which encoders search the program's types.
const startTakes = 5 * time.Second

// UnmapAfterStart calls UnmapProgram once, when the process has started up.
// A start brings in many pages that are never used again, and one that stays mapped is slow to be reclaimed.
func UnmapAfterStart() { time.AfterFunc(startTakes, UnmapProgram) }

// UnmapProgram lets go of the program's code and constants, which come back from the page cache as they are used.
func UnmapProgram() {
	path, _ := os.Readlink("/proc/self/exe")
	smaps, _ := os.ReadFile("/proc/self/smaps")
	var start, end uintptr // of the mapping that is being described, if it is of the program and read-only
	for line := range strings.Lines(string(smaps)) {
		switch words := strings.Fields(line); {
		case !strings.HasSuffix(words[0], ":"):
			if start, end = 0, 0; !strings.Contains(words[1], "w") && strings.HasSuffix(line, " "+path+"\n") {
				_, _ = fmt.Sscanf(words[0], "%x-%x", &start, &end)
			}
		case words[0] == "Anonymous:" && words[1] == "0": // or else a loader's relocations would be lost
			defer unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED) //nolint:errcheck // It is advice.
		}
	}
}
