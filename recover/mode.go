package recover

// Mode returns a driver's mode. It is the zero Mode where that depends on whether kubelet republishes the driver's volumes.
func (p Policy) Mode(driver string) Mode { return p.modeFor(driver) }
