package event

// Provider is the subject of a provider event.
type Provider struct {
	Name   string `json:"provider"`
	Socket string `json:"socket"`
}

// ProviderFound says that a provider answers: for the first time, or again where it last did.
type ProviderFound struct {
	Provider
}

// ProviderMoved says that a provider answers at another path than it last did.
type ProviderMoved struct {
	Provider
	From string `json:"from"`
}

// ProviderLost says that no socket of a known provider answers.
type ProviderLost struct {
	Provider
}

// ProviderUnhealthy says that a provider failed its health check.
type ProviderUnhealthy struct {
	Provider
	Error string `json:"error"`
}

// ProviderForgotten says that "csi-medic forget" has taken a provider off the list.
type ProviderForgotten struct {
	Provider
}

// OldSocketServed says that calls to Path, which the provider has left, are relayed to it.
type OldSocketServed struct {
	Provider
	Path string `json:"path"`
}

// OldSocketNotServed says that the provider has left Path, and that a driver that was using it is stuck.
type OldSocketNotServed struct {
	Provider
	Path   string `json:"path"`
	Detail string `json:"detail"`
}

// OldSocketReleased ends an OldSocketServed or an OldSocketNotServed.
type OldSocketReleased struct {
	Provider
	Path   string `json:"path"`
	Detail string `json:"detail"`
}

// ClientEvicted says that a cached client was dropped and closed.
type ClientEvicted struct {
	Provider
	Cause Cause `json:"cause"`
}

// Summary implements Event.
func (ProviderFound) Summary() string { return "Provider answers" }

// Summary implements Event.
func (ProviderMoved) Summary() string { return "Provider answers at another socket" }

// Summary implements Event.
func (ProviderLost) Summary() string { return "Provider has no socket that answers" }

// Summary implements Event.
func (ProviderUnhealthy) Summary() string { return "Provider failed its health check" }

// Summary implements Event.
func (ClientEvicted) Summary() string { return "Cached client dropped" }

// Summary implements Event.
func (ProviderForgotten) Summary() string { return "Provider is forgotten" }

// Summary implements Event.
func (OldSocketServed) Summary() string { return "Provider's old socket is served" }

// Summary implements Event.
func (OldSocketNotServed) Summary() string {
	return "Provider has left a socket, and a driver that was using it is stuck"
}

// Summary implements Event.
func (OldSocketReleased) Summary() string {
	return "Provider's old socket is no longer served or reported"
}
