package volume

import "time"

// Holder is a container that has the volume's working mount, and still has files on an old one.
type Holder struct {
	// Target is the pod's target path.
	Target string
	// Container is the runtime's ID, as the pod's status has it after "://". It is "" if the cgroup does not tell.
	Container string
	// Replaced is when the container last got a new mount. It tells one repair from the next.
	Replaced time.Time
}
