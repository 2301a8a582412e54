package event

// Source names something that the monitor watches.
type Source string

// The sources that can degrade.
const (
	SourceDirectory  Source = "directory"   // a directory of sockets, or the configuration's
	SourceMountTable Source = "mount-table" // the mount table
	SourceFUSE       Source = "fuse"        // exits of FUSE daemons
	SourceProbe      Source = "probe"       // the means to probe a mount
	SourceDriver     Source = "driver"      // the driver behind the proxy
	SourceRelay      Source = "relay"       // a socket of the provider relay
	SourceAPIServer  Source = "api-server"  // the Kubernetes API server
)

// MonitorStarted says that watches are set and sockets are listening.
type MonitorStarted struct {
	Version string `json:"version"`
}

// Heartbeat comes each minute, so that silence can alert.
type Heartbeat struct {
	Volumes       int  `json:"volumes"`
	Unhealthy     int  `json:"unhealthy"`
	Providers     int  `json:"providers"`
	ProvidersDown int  `json:"providersDown"`
	Degraded      int  `json:"degraded"`
	Paused        bool `json:"paused"`
	// Unknown counts the volumes that cannot be probed, and RestartsNeeded the pods with an open PodRestartNeeded.
	Unknown        int `json:"unknown"`
	RestartsNeeded int `json:"restartsNeeded"`
	// Outages restates the outages still open, oldest first.
	Outages []OpenOutage `json:"outages"`
}

// OpenOutage is an outage as a Heartbeat restates it.
type OpenOutage struct {
	Volume
	Downtime Duration `json:"downtime"`
}

// WatchDegraded says that an event source failed. Polling takes its place, and it is retried.
type WatchDegraded struct {
	Source Source `json:"source"`
	Path   string `json:"path,omitempty"`
	Error  string `json:"error"`
}

// WatchRestored closes the WatchDegraded with the same source and path.
type WatchRestored struct {
	Source Source `json:"source"`
	Path   string `json:"path,omitempty"`
}

// ConfigReloaded says that a changed configuration file is in force.
type ConfigReloaded struct {
	Path   string `json:"path"`
	Paused bool   `json:"paused"`
}

// ConfigRejected says that a changed configuration file is wrong. The old one stays in force.
type ConfigRejected struct {
	Path  string `json:"path"`
	Error string `json:"error"`
}

// PauseChanged says that "csi-medic pause" or "csi-medic resume" took effect.
type PauseChanged struct {
	Paused bool `json:"paused"`
}

// StateFailed says that a file in the state directory is damaged or cannot be written, or that the directory was removed.
type StateFailed struct {
	Path  string `json:"path"`
	Error string `json:"error"`
}

// SecretsNotStored warns that recorded secrets will not survive a restart of
// the monitor, because the state directory is not on tmpfs.
type SecretsNotStored struct {
	Path string `json:"path"`
}

// LogLinesLost follows a gap in the log, whose reader had stopped reading. The
// lost lines may have opened or closed outages; each Heartbeat restates those that are open.
type LogLinesLost struct {
	Lines int `json:"lines"`
}

// Summary implements Event.
func (LogLinesLost) Summary() string { return "The log was not being read, and lines were dropped" }

// Summary implements Event.
func (MonitorStarted) Summary() string { return "Monitor started" }

// Summary implements Event.
func (Heartbeat) Summary() string { return "Monitor is running" }

// Summary implements Event.
func (WatchDegraded) Summary() string { return "An event source failed; polling takes its place" }

// Summary implements Event.
func (WatchRestored) Summary() string { return "An event source works again" }

// Summary implements Event.
func (ConfigReloaded) Summary() string { return "Configuration reloaded" }

// Summary implements Event.
func (ConfigRejected) Summary() string { return "Configuration rejected; the old one stays in force" }

// Summary implements Event.
func (PauseChanged) Summary() string { return "The emergency stop was switched" }

// Summary implements Event.
func (StateFailed) Summary() string { return "A state file cannot be used" }

// Summary implements Event.
func (SecretsNotStored) Summary() string {
	return "Secrets stay in memory and will not survive a restart; put the state directory on tmpfs"
}
