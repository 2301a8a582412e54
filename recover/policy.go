package recover

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Policy is what an operator may change while a Healer runs. Its JSON form is the configuration file's.
type Policy struct {
	// Paused stops every repair that has not begun.
	Paused bool `json:"paused"`
	// Namespaces, if given, limits repair to volumes whose pods are all in these.
	Namespaces []string                `json:"namespaces"`
	Drivers    map[string]DriverPolicy `json:"drivers"`
	// Failover is searched in order; the first rule that matches a volume applies.
	Failover []Failover `json:"failover"`
}

// DriverPolicy is the policy for one driver.
type DriverPolicy struct {
	Repair Mode `json:"repair"`
	// ProbeFile is a path in each volume, of which each poll reads one byte. Its failure is reported and never repaired.
	ProbeFile string `json:"probeFile"`
	// NeverUnpublish forbids the full unpublish cycle, for a driver whose unpublish may delete files.
	NeverUnpublish bool `json:"neverUnpublish"`
	// RemountFenced lets a CephFS client that its cluster has evicted be mounted again.
	RemountFenced bool `json:"remountFenced"`
	// Hold is how long applications wait for a dead FUSE daemon's successor. With zero they get errors at once.
	Hold event.Duration `json:"hold"`
}

// Mode says how much of a repair is ours. The zero value takes the driver's default.
type Mode string

// The modes.
const (
	// Remount mounts the volume again through its driver.
	Remount Mode = "remount"
	// Containers is for a driver that repairs the host itself. Its mounts are left
	// alone, it is never called, and its fresh mount is carried into containers.
	Containers Mode = "containers"
)

// Failover names other servers for some volumes.
type Failover struct {
	Driver string `json:"driver"`
	// Volumes is a glob on the handle: "*" matches any text, "/" included, and "?" one character.
	Volumes string `json:"volumes"`
	// AllowPendingWrites lets a mount be replaced although it may hold unwritten data.
	AllowPendingWrites bool `json:"allowPendingWrites"`
	// Alternatives are tried in turn, and then the original again.
	Alternatives []Alternative `json:"alternatives"`
}

// Alternative is a change to a volume's requests. The zero value is the original.
type Alternative struct {
	// Address, if given, must accept a TCP connection before anything is detached.
	Address string `json:"address"`
	// VolumeContext sets keys, and with nil removes them. Either removes a mount option of the same name.
	VolumeContext map[string]*string `json:"volumeContext"`
	// MountOptions replace the options of the same name.
	MountOptions []string `json:"mountOptions"`
}

// Matches reports whether the rule applies to a volume.
func (f Failover) Matches(id volume.ID) bool {
	if f.Driver != id.Driver {
		return false
	}
	pattern := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(f.Volumes))
	matched, _ := regexp.MatchString("(?s)^"+pattern+"$", id.Handle)
	return matched
}

func (p Policy) failoverFor(id volume.ID) Failover {
	if i := slices.IndexFunc(p.Failover, func(f Failover) bool { return f.Matches(id) }); i >= 0 {
		return p.Failover[i]
	}
	return Failover{}
}

// Mode returns a driver's mode. It is the zero Mode where that depends on whether kubelet republishes the driver's volumes.
func (p Policy) Mode(driver string) Mode {
	if mode := p.Drivers[driver].Repair; mode != "" {
		return mode
	}
	if driver == "csi.juicefs.com" || driver == "fuse.csi.fluid.io" {
		return Containers
	}
	return ""
}

// fingerprint knows an alternative again after the list has been reordered. The original's is "".
func (a Alternative) fingerprint() string {
	if len(a.VolumeContext) == 0 && len(a.MountOptions) == 0 {
		return ""
	}
	text, _ := json.Marshal(Alternative{VolumeContext: a.VolumeContext, MountOptions: a.MountOptions}) // maps of strings cannot fail
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}
