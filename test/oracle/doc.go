// Package oracle holds the monitor to one standard: once things have settled,
// what it says of a pod agrees with what the pod's application can do, and a
// staged volume has one filesystem.
//
//	oracle.Await(t, n, m, oracle.Use{Volume: v, Pod: pod, Container: c, Try: func() error {
//		return c.Write("/data/check", "x")
//	}})
//
// For each volume:
//
//   - The log and "status -o json" tell the same story.
//   - An open outage has a cause in the status, and the log has given it.
//   - A pod whose application fails has an open outage, an open PodRestartNeeded,
//     or a VolumeUnknown that is still in force.
//   - A pod with an open PodRestartNeeded has an application that fails. So has
//     some pod of a volume that is in an outage, or Unknown.
//   - The pods whose applications work are all on the staging path's filesystem,
//     on the host and in their containers.
//
// The oracle does not say that a volume ought to work: a fault that is truthfully
// reported satisfies it. A test first waits for the outcome that it expects.
package oracle
