// Package degraded reports once that something the monitor relies on has begun
// to fail, and once that it works again. Retrying is left to the caller.
package degraded
