package proc

import "strings"

// podOf finds a pod's UID in the text of /proc/PID/cgroup, of version 1 or 2. It
// also returns the name of the cgroup below the pod's, which is the container's.
//
// The cgroupfs driver writes ".../podUID/ID". The systemd driver writes
// ".../kubepods-burstable-podUID.slice/...", with underscores for dashes. A node
// may itself run in a pod, so the innermost name counts.
func podOf(cgroups string) (uid, container string) {
	for line := range strings.Lines(cgroups) {
		names := strings.FieldsFunc(strings.TrimSpace(line), func(r rune) bool { return r == '/' || r == ':' })
		for i := len(names) - 1; i >= 0; i-- {
			if uid, ok := podUID(names[i]); ok {
				return uid, strings.Join(names[i+1:], "/")
			}
		}
	}
	return "", ""
}

func podUID(name string) (string, bool) {
	if slice, ok := strings.CutSuffix(name, ".slice"); ok {
		i := strings.LastIndex(slice, "-pod")
		if i < 0 {
			return "", false
		}
		uid := slice[i+len("-pod"):]
		return strings.ReplaceAll(uid, "_", "-"), uid != ""
	}
	uid, ok := strings.CutPrefix(name, "pod")
	return uid, ok && uid != "" && !strings.Contains(uid, ".") && uid != "man"
}
