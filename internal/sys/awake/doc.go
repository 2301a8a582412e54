// Package awake measures time without the pauses of this process.
//
// A process that is stopped, frozen or starved finds all its timers overdue when
// it runs again, before it has read the answers that came meanwhile. So a timeout
// that blames another party must come from here. A time that has really passed
// for others, such as the length of an outage, comes from package time.
package awake
