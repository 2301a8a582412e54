// Package requests records the CSI requests that mounted each volume, so that a
// repair can send them again, also after a restart.
//
// It owns the files in requests/ of the state directory. Secrets are written
// only if that directory is on tmpfs. Seeing the calls is left to package intercept.
package requests
