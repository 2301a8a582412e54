package kubeletdir

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
)

// Kind says what a mount is to kubelet.
type Kind string

// The kinds of mount.
const (
	Staging Kind = "staging"
	Target  Kind = "target"
	SubPath Kind = "subPath"
)

// Place is what a path in kubelet's directory says by itself.
type Place struct {
	Kind Kind
	// Pod is a UID, and Name kubelet's name for the volume. A staging path has neither.
	Pod, Name string
}

// Parse takes a path relative to kubelet's directory.
func Parse(rel string) (Place, bool) {
	if strings.Count(rel, "/") != 5 {
		return Place{}, false
	}
	switch p := strings.Split(rel, "/"); {
	case p[0] == "pods" && p[2] == "volumes" && p[3] == "kubernetes.io~csi" && p[5] == "mount":
		return Place{Target, p[1], p[4]}, true
	case p[0] == "pods" && p[2] == "volume-subpaths":
		return Place{SubPath, p[1], p[3]}, true
	case strings.HasPrefix(rel, "plugins/kubernetes.io/csi/") && p[5] == "globalmount":
		return Place{Kind: Staging}, true
	}
	return Place{}, false
}

// Split finds a place by a path's last six names. Dir is the rest, which is kubelet's directory.
func Split(path string) (dir string, p Place, ok bool) {
	cut := len(path)
	for range 6 {
		if cut = strings.LastIndexByte(path[:cut], '/'); cut < 0 {
			return "", Place{}, false
		}
	}
	p, ok = Parse(path[cut+1:])
	return path[:cut], p, ok
}

// ParseTarget is Split for a caller that wants only target paths.
func ParseTarget(path string) (Place, bool) {
	_, p, ok := Split(path)
	return p, ok && p.Kind == Target
}

// TargetSuffix is the end of a pod's target path for a volume, from the UID on.
func TargetSuffix(pod, name string) string {
	return "/" + pod + "/volumes/kubernetes.io~csi/" + name + "/mount"
}

// SubPathsDir holds kubelet's binds of the subPaths of a pod's volume.
func SubPathsDir(dir, pod, name string) string {
	return dir + "/pods/" + pod + "/volume-subpaths/" + name
}

// StagingPath is what kubelet gives a driver that stages, even one that mounts nothing there.
func StagingPath(dir, driver, handle string) string {
	return filepath.Join(dir, "plugins/kubernetes.io/csi", driver, fmt.Sprintf("%x", sha256.Sum256([]byte(handle))), "globalmount")
}
