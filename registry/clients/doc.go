// Package clients caches gRPC connections to Secrets Store providers and CSI
// drivers, and follows their sockets as they come, move and go.
//
// A Cache hands out a Conn for a name. A Conn may be kept: each of its calls
// goes to the socket that answers at that time. The package knows nothing of
// volumes, which are the job of package registry.
package clients
