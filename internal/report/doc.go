// Package report turns events and conditions into log lines, metrics and status.
// It reads what other packages have stored, and never touches a volume.
package report
