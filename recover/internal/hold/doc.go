// Package hold keeps applications from the errors of a dead FUSE daemon: their calls wait for the repair, and then go on.
//
// It decides which connections are held and when they are let go, and gives the host's paths their
// placeholders. The connections themselves are in another process; see packages child and server.
// The repair is left to package recover.
package hold
