// Package relay gives each Secrets Store provider a socket that never moves.
//
// A driver that caches a client for that socket reaches the provider wherever
// it is now. Finding providers is left to package clients, and passing calls
// on to package forward.
package relay
