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
