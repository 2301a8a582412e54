// Package providers remembers each Secrets Store provider and the paths at which
// a driver may have found it, and reports or serves those that it has left.
//
// The driver keeps the first path that it finds for as long as it runs. Finding
// where a provider answers now is left to package clients, and relaying calls to
// package relay.
package providers
