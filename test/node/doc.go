// Package node is a Kubernetes node in miniature, for end-to-end tests, the demo
// and the benchmarks. It plays kubelet and the container runtime around real
// processes and real mounts, and must run inside package sandbox.
//
//	n := node.New(t)
//	d := n.StartDriver(driver.Config{})
//	m := n.StartMonitor(append(d.UseProxy(), "--heal=*")...)
//	v := d.NewVolume(node.VolumeSpec{})
//	c := n.NewPod(v).Start(node.Mount{Volume: v, Path: "/data"})
//	v.KillDaemon()
//	node.Await[event.VolumeRecovered](m, v.Match)
//	err := c.Write("/data/file", "text")
//
// A method that returns no error fails the test instead, so call it from the
// test's goroutine. Those named Try return theirs and suit any goroutine.
// Everything ends with the test.
package node
