package registry

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Kubelet's directory holds these mounts of CSI volumes:
//
//	pods/UID/volumes/kubernetes.io~csi/NAME/mount             a target path
//	pods/UID/volume-subpaths/NAME/CONTAINER/INDEX             kubelet's bind for a subPath
//	plugins/kubernetes.io/csi/DRIVER/SHA256/globalmount       a staging path
//
// Raw block volumes lie elsewhere, and are left out.

// subPathBind is the kind of kubelet's binds, which a Volume lists among its Binds.
const subPathBind MountKind = "subPath"

// place is what a path in kubelet's directory says by itself.
type place struct {
	kind      MountKind
	pod, name string
}

// parsePlace takes a path relative to kubelet's directory.
func parsePlace(rel string) (place, bool) {
	if strings.Count(rel, "/") != 5 {
		return place{}, false
	}
	switch p := strings.Split(rel, "/"); {
	case p[0] == "pods" && p[2] == "volumes" && p[3] == "kubernetes.io~csi" && p[5] == "mount":
		return place{kind: Target, pod: p[1], name: p[4]}, true
	case p[0] == "pods" && p[2] == "volume-subpaths":
		return place{kind: subPathBind, pod: p[1], name: p[3]}, true
	case strings.HasPrefix(rel, "plugins/kubernetes.io/csi/") && p[5] == "globalmount":
		return place{kind: Staging}, true
	}
	return place{}, false
}

// targetSuffix is the end of the target path, from the pod's UID on.
func (p place) targetSuffix() string {
	return "/" + p.pod + "/volumes/kubernetes.io~csi/" + p.name + "/mount"
}

// volumeData is the file that kubelet writes beside a mount point before the
// mount, and removes after the unmount.
type volumeData struct {
	Driver string `json:"driverName"`
	Handle string `json:"volumeHandle"`
	Mode   string `json:"volumeLifecycleMode"`
}

func volumeDataPath(mountPath string) string {
	return filepath.Join(filepath.Dir(mountPath), "vol_data.json")
}

// readVolumeData reports false for a file that is missing or cut short, as after a power cut.
func readVolumeData(mountPath string) (data volumeData, ok bool) {
	text, err := os.ReadFile(volumeDataPath(mountPath))
	ok = err == nil && json.Unmarshal(text, &data) == nil && data.Driver != "" && data.Handle != ""
	return data, ok
}

// Abandoned reports whether kubelet is done with the path: it has removed the
// file beside it or, outside its directory, the directory above it is gone.
func (m Mount) Abandoned() bool {
	witness := filepath.Dir(m.Path)
	if m.Name != "" || filepath.Base(m.Path) == "globalmount" {
		witness = volumeDataPath(m.Path)
	}
	_, err := os.Lstat(witness)
	return os.IsNotExist(err)
}

// resolveKubeletDir returns the directory as the mount table spells it.
func resolveKubeletDir(dir string) (string, error) {
	if pods, err := os.Stat(filepath.Join(dir, "pods")); err != nil {
		return "", fmt.Errorf("%s is not kubelet's directory (its --root-dir): %w", dir, err)
	} else if !pods.IsDir() {
		return "", fmt.Errorf("%s is not kubelet's directory (its --root-dir): pods is not a directory", dir)
	}
	return filepath.EvalSymlinks(dir)
}

// resolveMountPoint returns a path as the mount table spells it, without looking into the mount.
func resolveMountPoint(path string) string {
	path = filepath.Clean(path)
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}

// CheckKubeletDir says why dir cannot be VolumeOptions.KubeletDir.
func CheckKubeletDir(dir string) error {
	_, err := resolveKubeletDir(dir)
	return err
}
