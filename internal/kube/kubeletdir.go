package kube

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/csi-medic/csi-medic/internal/mount"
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

// volumeNames returns kubelet's names for those of a pod's CSI volumes that the inventory takes in: the
// ones that are mounted and have their data. The inventory itself lists a volume only after its first check.
func volumeNames(table mount.Table, kubeletDir, uid string) (names []string) {
	dir := filepath.Join("/pods", uid, "volumes/kubernetes.io~csi")
	for _, entry := range table {
		// The table spells kubelet's directory with its links resolved.
		name := filepath.Base(filepath.Dir(entry.Path))
		if !strings.HasSuffix(entry.Path, filepath.Join(dir, name, "mount")) {
			continue
		}
		var data struct {
			Driver string `json:"driverName"`
			Handle string `json:"volumeHandle"`
		}
		text, _ := os.ReadFile(filepath.Join(kubeletDir, dir, name, volumeDataFile)) // a missing file reads as one cut short
		if json.Unmarshal(text, &data) == nil && data.Driver != "" && data.Handle != "" {
			names = append(names, name)
		}
	}
	return names
}
