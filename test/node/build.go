package node

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
)

// BinariesEnv names a directory that holds csi-medic and a static testbed, to use instead of building them.
const BinariesEnv = "CSI_MEDIC_TEST_BIN"

var (
	startDir, _  = os.Getwd()
	moduleRoot   = sync.OnceValues(findModule)
	buildTestbed = sync.OnceValues(func() (string, error) { return build("./test/cmd/testbed", false) })
	buildMonitor = sync.OnceValues(func() (string, error) { return build("./cmd/csi-medic", race) })
	buildShipped = sync.OnceValues(func() (string, error) { return build("./cmd/csi-medic", false) })
)

// TestbedBinary returns the path of the testbed program.
func TestbedBinary(t T) string {
	t.Helper()
	binary, err := buildTestbed()
	must(t, err)
	return binary
}

// MonitorBinary returns the path of csi-medic, which has the race detector if the caller does.
func MonitorBinary(t T) string {
	t.Helper()
	binary, err := buildMonitor()
	must(t, err)
	return binary
}

// ShippedMonitorBinary is MonitorBinary without the race detector, which takes several times the memory.
func ShippedMonitorBinary(t T) string {
	t.Helper()
	if !race {
		return MonitorBinary(t)
	}
	binary, err := buildShipped()
	must(t, err)
	return binary
}

func build(pkg string, withRace bool) (string, error) {
	if dir := os.Getenv(BinariesEnv); dir != "" {
		return filepath.Abs(filepath.Join(dir, path.Base(pkg)))
	}
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "bin")
	if err != nil {
		return "", fmt.Errorf("building %s: %w", pkg, err)
	}
	binary, cgo := filepath.Join(dir, path.Base(pkg)), "CGO_ENABLED=0"
	if withRace {
		cgo = "CGO_ENABLED=1"
	}
	cmd := exec.Command("go", "build", fmt.Sprint("-race=", withRace), "-buildvcs=false", "-ldflags=-w", "-o", binary, pkg)
	cmd.Dir, cmd.Env = root, append(os.Environ(), cgo)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", pkg, err, output)
	}
	return binary, nil
}

func findModule() (string, error) {
	cmd := exec.Command("go", "list", "-m", "-f", "{{.Dir}}")
	cmd.Dir = startDir
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("finding the module from %s (or set %s): %w", startDir, BinariesEnv, err)
	}
	root := strings.TrimSpace(string(output))
	// "go test" reuses a result until a file that the test looked at changes.
	// It does not see what a child compiles, so look at the sources here.
	return root, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && name != root && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return nil
	})
}
