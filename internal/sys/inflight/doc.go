// Package inflight keeps one call for each key under way, and lets any number
// of callers wait for it up to a deadline. It is for calls that may never
// return, where asking again would cost another thread each time.
package inflight
