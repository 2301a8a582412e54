package compat

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/node"
)

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z]+)  +\S`)
	// flagLine has the short name, the long name, the type and the default. One that is told in several words is left out.
	flagLine = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \w+)?  .*?(?:\((default \S+)\))?$`)
)

func TestReleasedCommandsAndFlagsKeepTheirTypesAndDefaults(t *testing.T) {
	help := func(args ...string) string {
		text, err := exec.Command(node.MonitorBinary(t), append(args, "--help")...).Output()
		require.NoError(t, err)
		return string(text)
	}
	var today []string
	for _, command := range commandLine.FindAllStringSubmatch(help(), -1) {
		name := command[1]
		if name == "help" {
			continue
		}
		for _, flag := range flagLine.FindAllStringSubmatch(help(name), -1) {
			today = append(today, strings.TrimSpace(name+" "+flag[2]+flag[3]+" "+flag[4]))
			if short := flag[1]; short != "" {
				today = append(today, name+" "+flag[2]+" is also "+short)
			}
		}
	}
	includesRelease(t, "flags.txt", today)
}
