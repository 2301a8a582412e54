package volume

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"path/filepath"
)

// ID names a volume on a node.
type ID struct {
	Driver string `json:"driver"`
	Handle string `json:"handle"`
}

// UnknownDriver is the driver of a mount that has no usable vol_data.json. Its
// handle is the mount's path. No real driver can have this name.
const UnknownDriver = "(unknown)"

// StatePath returns where a file of this kind about the volume lies in the state directory.
func (id ID) StatePath(stateDir, kind string) string {
	return filepath.Join(stateDir, kind, url.PathEscape(id.Driver)+"."+digest(id.Handle)+".json")
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}
