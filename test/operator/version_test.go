package operator

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/test/node"
)

// The tests' binary is built with neither a stamp nor version control, the least that "go install" has.
func TestPlainBuildHasAVersion(t *testing.T) {
	assert.Regexp(t, `^csi-medic v?[0-9a-f]\S* go\S+ linux/`, run(t, exec.Command(node.MonitorBinary(t), "version")).out)
}
