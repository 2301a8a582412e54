// Package eviction is the last resort: it evicts a pod that needs a restart, or whose
// repair has stalled. It reads the state of volumes and repairs, and uses the Eviction
// API alone, so disruption budgets and grace periods hold.
package eviction
