// Package remote reaches a cluster's monitors through the API server, with the rights of the person
// who runs a command: it reads by the pods' proxy, and changes things only by exec. It builds for any system.
package remote
