// Package monitor is all the wiring of "csi-medic run". It builds each part from
// parts that exist already, starts them in order, and stops them in reverse. Flags
// are left to the command, and every decision to the parts.
package monitor
