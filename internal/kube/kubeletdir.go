package kube

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/csi-medic/csi-medic/registry"
)

// volumeDataFile lies beside each mount point, so reading it touches no volume.
const volumeDataFile = "vol_data.json"

// stagingPath is what kubelet gives a driver that stages, even one that mounts nothing there.
func stagingPath(kubeletDir string, id registry.VolumeID) string {
	return filepath.Join(kubeletDir, "plugins/kubernetes.io/csi", id.Driver, fmt.Sprintf("%x", sha256.Sum256([]byte(id.Handle))), "globalmount")
}

// seLinuxContext returns the label that kubelet added to a mount's options, if it did.
func seLinuxContext(mountPath string) string {
	var data struct {
		Label string `json:"seLinuxMountContext"`
	}
	// Without the file kubelet is done with the path, and it will not be mounted.
	text, _ := os.ReadFile(filepath.Join(filepath.Dir(mountPath), volumeDataFile))
	_ = json.Unmarshal(text, &data)
	return data.Label
}

// volumeNames returns kubelet's names for the CSI volumes that it has set up for a pod.
func volumeNames(kubeletDir, uid string) (names []string) {
	dir := filepath.Join(kubeletDir, "pods", uid, "volumes/kubernetes.io~csi")
	entries, _ := os.ReadDir(dir) // a pod with no such volume has no such directory
	for _, entry := range entries {
		if _, err := os.Lstat(filepath.Join(dir, entry.Name(), volumeDataFile)); err == nil {
			names = append(names, entry.Name())
		}
	}
	return names
}
