// Package device owns the descriptors of FUSE connections: it finds a daemon's, keeps a
// copy, and reads and writes it once the daemon is dead.
//
// What the messages mean is left to packages wire and server.
package device
