// Package observed holds what the inventory knows of a staging or target path,
// and what one check finds there.
//
// The steps of a check pass these values from one to the next: attribution, probing,
// classify, podfault and outage. None of the steps takes a lock or knows the inventory.
package observed
