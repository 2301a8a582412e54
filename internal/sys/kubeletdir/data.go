package kubeletdir

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

// Data is the file that kubelet writes beside a mount point before the mount,
// and removes after the unmount.
type Data struct {
	Driver string `json:"driverName"`
	Handle string `json:"volumeHandle"`
	Mode   string `json:"volumeLifecycleMode"`
	// SELinuxContext is the label that kubelet added to the mount's options, if it did.
	SELinuxContext string `json:"seLinuxMountContext"`
}

// Ephemeral reports whether the volume is declared inline.
func (d Data) Ephemeral() bool { return d.Mode == "Ephemeral" }

// DataPath returns where the Data of a staging or target path lies.
func DataPath(mountPath string) string {
	return filepath.Join(filepath.Dir(mountPath), "vol_data.json")
}

// ReadData fails for a file that is missing or cut short, as after a power cut.
func ReadData(mountPath string) (data Data, err error) {
	text, err := os.ReadFile(DataPath(mountPath))
	if err == nil && (json.Unmarshal(text, &data) != nil || data.Driver == "" || data.Handle == "") {
		err = fmt.Errorf("%s names no volume", DataPath(mountPath))
	}
	return data, err
}
