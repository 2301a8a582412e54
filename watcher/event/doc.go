// Package event is the catalogue of what csi-medic reports, as typed values.
//
// Each event is a struct whose type name is the event's name and whose JSON
// tags are its log keys. Both are a contract: docs/events.md describes them,
// and later releases only add to them. Writing events out is left to the caller.
package event
