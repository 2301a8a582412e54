package container

import "golang.org/x/sys/unix"

// Spec describes a container.
type Spec struct {
	Root  string // an empty directory on which to build the root
	Binds []Bind // parents before what is nested in them
	Hold  Step
	User  User

	// Join, if not 0, is a process whose mount namespace is entered in place of building one.
	Join int
	// Unshare makes a copy of that namespace.
	Unshare bool
}

// User is who the application runs as. The zero value is root.
type User struct {
	ID     int // of the user, and of its primary group
	Groups []int
}

// Step is a point at which the set-up says that it is ready and waits for a byte of input.
type Step string

// The steps at which a container can be held.
const (
	BeforePivot   Step = "before-pivot"   // volumes are bound, and the host's root is still the root
	BeforeExec    Step = "before-exec"    // all is done but the exec of the application
	BeforeUnshare Step = "before-unshare" // it has joined a namespace, and has yet to copy it
)

// Bind is a mount in the container.
type Bind struct {
	Source string // on the host
	Path   string // in the container
	Options
}

// Options are the properties of a bind. As with runc, a bind with none of the
// four flags keeps those of its source, and one with any has only those given.
type Options struct {
	ReadOnly, NoSuid, NoDev, NoExec bool
	Propagation                     Propagation
	IDMapped                        bool // with the one mapping of root to root
	// Unchecked takes the source for a directory, without asking a filesystem that would not answer.
	Unchecked bool
}

// Propagation is a volumeMount's mountPropagation.
type Propagation int

// The kinds of propagation.
const (
	Private Propagation = iota
	HostToContainer
	Bidirectional
)

func (o Options) flags() (flags uintptr) {
	for flag, set := range map[uintptr]bool{
		unix.MS_RDONLY: o.ReadOnly, unix.MS_NOSUID: o.NoSuid, unix.MS_NODEV: o.NoDev, unix.MS_NOEXEC: o.NoExec,
	} {
		if set {
			flags |= flag
		}
	}
	return flags
}

func (p Propagation) flag() uintptr {
	return [...]uintptr{Private: unix.MS_PRIVATE, HostToContainer: unix.MS_SLAVE, Bidirectional: unix.MS_SHARED}[p]
}
