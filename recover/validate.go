package recover

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

var (
	// namespaceName is Kubernetes' rule, and driverName the CSI spec's.
	namespaceName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	driverName    = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9._-]{0,61}[a-zA-Z0-9])?$`)
	// hostName needs a letter, so that a mistyped IP address is none.
	hostName = regexp.MustCompile(`^[\w.-]*[a-zA-Z][\w.-]*$`)
	// mountOption leaves the value free, but for control characters.
	mountOption = regexp.MustCompile(`^[^-=\s\pC][^=\s\pC]*(=\PC*)?$`)
)

// Validate names the key of each mistake: a value that could never match, connect or mount.
func (p Policy) Validate() error {
	var m mistakes
	for i, name := range p.Namespaces {
		if key := fmt.Sprintf("namespaces[%d]", i); name == "" {
			m.add(key, "is empty")
		} else if !namespaceName.MatchString(name) {
			m.add(key, "%q cannot be a namespace's name; list each in full", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Drivers)) {
		m.checkDriverName("drivers", name)
		m.checkDriver("drivers."+name, p.Drivers[name])
	}
	for i, rule := range p.Failover {
		key := fmt.Sprintf("failover[%d]", i)
		m.checkRule(key, rule)
		if first := slices.IndexFunc(p.Failover[:i], rule.isCoveredBy); first >= 0 {
			m.add(key, "never applies, since failover[%d] comes first and matches all its volumes; put the narrower rule first", first)
		}
	}
	return errors.Join(m...)
}

type mistakes []error

func (m *mistakes) add(key, format string, args ...any) {
	*m = append(*m, errors.New(key+": "+fmt.Sprintf(format, args...)))
}

func (m *mistakes) checkDriverName(key, name string) {
	if !driverName.MatchString(name) {
		m.add(key, "%q cannot be a driver's name; give it in full, as \"kubectl get csidrivers\" does", name)
	}
}

func (m *mistakes) checkDriver(key string, d DriverPolicy) {
	if d.Repair != "" && d.Repair != Remount && d.Repair != Containers {
		m.add(key+".repair", "%q is neither %q nor %q", d.Repair, Remount, Containers)
	}
	if d.ProbeFile != "" && !isFileBeneath(d.ProbeFile) {
		m.add(key+".probeFile", "%q is not a file within the volume; give a relative path, such as .healthz", d.ProbeFile)
	}
	if d.Hold < 0 {
		m.add(key+".hold", "%v is negative; give a duration, such as 60s", d.Hold)
	}
}

func isFileBeneath(path string) bool {
	return filepath.IsLocal(path) && filepath.Clean(path) != "." && !strings.HasSuffix(path, "/") &&
		!strings.ContainsFunc(path, unicode.IsControl) && len(path) < unix.PathMax
}

func (m *mistakes) checkRule(key string, rule Failover) {
	if rule.Driver == "" {
		m.add(key+".driver", "is missing")
	} else {
		m.checkDriverName(key+".driver", rule.Driver)
	}
	if rule.Volumes == "" {
		m.add(key+".volumes", `is missing; "*" matches every volume of the driver`)
	}
	if len(rule.Alternatives) == 0 && !rule.AllowPendingWrites {
		m.add(key+".alternatives", "is empty")
	}
	seen := map[string]int{}
	for i, alt := range rule.Alternatives {
		key, fingerprint := fmt.Sprintf("%s.alternatives[%d]", key, i), alt.fingerprint()
		if first, repeated := seen[fingerprint]; fingerprint == "" {
			m.add(key, "changes nothing; give volumeContext or mountOptions")
		} else if repeated {
			m.add(key, "makes the same requests as alternatives[%d]; an address is only checked, and not mounted", first)
		} else {
			seen[fingerprint] = i
		}
		m.checkAlternative(key, alt)
	}
}

func (m *mistakes) checkAlternative(key string, alt Alternative) {
	if alt.Address != "" {
		if err := checkAddress(alt.Address); err != nil {
			m.add(key+".address", "%v", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(alt.VolumeContext)) {
		if name == "" || strings.TrimSpace(name) != name {
			m.add(key+".volumeContext", "%q cannot be a key", name)
		}
	}
	for i, options := range alt.MountOptions {
		if options == "" || slices.ContainsFunc(mount.SplitOptions(options), func(option string) bool { return !mountOption.MatchString(option) }) {
			m.add(fmt.Sprintf("%s.mountOptions[%d]", key, i), "%q is not NAME or NAME=VALUE", options)
		}
	}
}

// checkAddress looks up no host.
func checkAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || port == "" {
		return fmt.Errorf("%q is not HOST:PORT", address)
	}
	if number, err := net.LookupPort("tcp", port); err != nil || number == 0 {
		return fmt.Errorf("%q is not a TCP port; give a number, such as 2049", port)
	}
	switch ip, err := netip.ParseAddr(host); {
	case ip.Unmap().IsLoopback() || strings.EqualFold(strings.TrimSuffix(host, "."), "localhost"):
		return errors.New("is a loopback address, whose answer says nothing of a server")
	case ip.IsUnspecified() || ip.IsMulticast():
		return fmt.Errorf("%s is not one server's address", host)
	case err != nil && !hostName.MatchString(host):
		return fmt.Errorf("%q is neither an IP address nor a host's name", host)
	}
	return nil
}

// isCoveredBy finds the plain cases in which an earlier rule matches all that f does: the same glob, or a prefix and "*".
func (f Failover) isCoveredBy(earlier Failover) bool {
	prefix, open := strings.CutSuffix(earlier.Volumes, "*")
	return f.Driver == earlier.Driver && (f.Volumes == earlier.Volumes || (open && strings.HasPrefix(f.Volumes, prefix)))
}
