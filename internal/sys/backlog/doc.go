// Package backlog stands between those who log and a reader of the log that may
// stop reading. Nobody waits for that reader: past a limit, items are dropped and
// counted. How to announce the loss is left to the caller.
package backlog
