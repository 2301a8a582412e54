// Package relay serves sockets whose calls go to a Secrets Store provider, wherever it is now.
//
// A Relay gives each provider a socket that never moves, and a StandIn answers
// at a path that a provider has left. Finding providers is left to package
// clients, passing calls on to package forward, and deciding where a stand-in
// is needed to package providers.
package relay
