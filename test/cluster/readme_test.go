//go:build cluster

package cluster

import (
	"os"
	"regexp"
	"runtime"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

// shellBlocks returns the commands in one section of a page of the manual.
func shellBlocks(l lab, page, heading string) (blocks []string) {
	text, err := os.ReadFile("../../" + page)
	require.NoError(l, err)
	_, section, _ := strings.Cut(string(text), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func readmeLeadsToAFirstRepair(l lab) {
	sandbox.NeedProgram(l, "make")
	blocks := shellBlocks(l, "README.md", "From nothing to a first repair")
	require.Len(l, blocks, 4)
	run := func(block string, variables ...string) string {
		args := append([]string{"env", "--chdir=../..", "--unset=MAKEFLAGS"}, variables...)
		return l.must(l.node(append(args, "bash", "-euo", "pipefail", "-c", block)...))
	}
	l.uninstall()
	l.must(l.shell("locked", "echo before >/data/readme"))
	l.background("../../bin/testregistry", "-port=5000")
	l.await("the registry", func() bool {
		_, err := l.node("busybox", "wget", "-qO-", "-Y", "off", "http://127.0.0.1:5000/v2/")
		return err == nil
	})

	// The other architecture would take minutes to compile. The tests of deploy/image push both.
	pushed := run(blocks[0], "REPOSITORY=127.0.0.1:5000/csi-medic", "DIST_ARCHES="+runtime.GOARCH)
	l.awaitMonitor()
	_, digest, found := strings.Cut(l.kubectl("-n", "kube-system", "get", l.monitorPod(), "-o", "jsonpath={.status.containerStatuses[0].imageID}"), "@")
	require.True(l, found)
	assert.Contains(l, pushed, "csi-medic:v1@"+digest, "the node runs what was pushed")

	assert.Contains(l, strings.Split(run(blocks[1]), "\n"), "plain default/stage default/publish")
	run(blocks[2], "DRIVER=plain", "SECRETS=default/stage,default/publish")
	l.awaitMonitor()

	// Earlier steps have left Events and a condition, which a newcomer's pod does not have.
	l.kubectl("delete", "events", "--field-selector=involvedObject.name=locked")
	l.kubectl("patch", "pod", "locked", "--subresource=status", "-p", `{"status":{"conditions":[{"type":"`+condition+`","$patch":"delete"}]}}`)
	driverPod := l.kubectl("get", "pods", "-l", "driver=plain", "-o", "jsonpath={.items[0].metadata.name}")
	l.Log(run(blocks[3], "POD=locked", "DRIVER_NAMESPACE=default", "DRIVER_POD="+driverPod))
	assert.Equal(l, "before", l.must(l.shell("locked", "/busybox cat /data/readme")))
	assert.Equal(l, "0", l.restartCounts("locked"))
	l.awaitOutput("VolumeRecovered", "events", "--for", "pod/locked")
	l.awaitWritable("spare")
}
