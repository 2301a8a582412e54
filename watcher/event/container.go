package event

// ContainerSignaled says that a container's first process got the signal that the one pod in Pods asks for after a repair.
type ContainerSignaled struct {
	Volume
	Container string `json:"container"`
	Signal    string `json:"signal"`
}

// ContainerStopping says that a container got its stop signal, because the one pod in Pods asks for a restart after a repair.
type ContainerStopping struct {
	Volume
	Container   string   `json:"container"`
	Signal      string   `json:"signal"`
	GracePeriod Duration `json:"gracePeriod"`
}

// ContainerKilled follows a ContainerStopping whose container outlasted the grace period.
type ContainerKilled struct {
	Volume
	Container string `json:"container"`
}

// OpenFilesIgnored says, once in an outage, that the one pod in Pods keeps files on the old mount, and that its annotation calls that harmless.
type OpenFilesIgnored struct {
	Volume
	Detail string `json:"detail"`
}

// AnnotationRejected says, once for each value, that the one pod in Pods has an annotation that makes no sense.
type AnnotationRejected struct {
	Volume
	Annotation string `json:"annotation"`
	Error      string `json:"error"`
}

// Summary implements Event.
func (ContainerSignaled) Summary() string { return "Container was signaled to open its files again" }

// Summary implements Event.
func (ContainerStopping) Summary() string {
	return "Container is being stopped, for kubelet to start it again"
}

// Summary implements Event.
func (ContainerKilled) Summary() string { return "Container did not stop in time, and was killed" }

// Summary implements Event.
func (OpenFilesIgnored) Summary() string {
	return "Pod keeps files on the old mount, and says that it copes"
}

// Summary implements Event.
func (AnnotationRejected) Summary() string { return "Pod's annotation is wrong, and has no effect" }
