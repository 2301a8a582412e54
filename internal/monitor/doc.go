// Package monitor joins the watcher, the registry and the healer into one
// daemon: it starts and stops them in order, holds the emergency stop, and beats
// the heart. Which optional parts there are is left to its caller.
package monitor
