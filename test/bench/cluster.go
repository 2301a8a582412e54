package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/cli/cluster"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/simulated"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// measureClusterStatus times the whole command. One node in ten has an outage.
func measureClusterStatus(t node.T) {
	const (
		nodes   = 1000
		latency = 100 * time.Millisecond
		target  = 10 * time.Second
	)
	for _, lost := range []int{0, nodes / 3} {
		api := simulated.Start(t, func(o *simulated.Objects) {
			for i := range nodes {
				monitor := simulated.Answering()
				if i < lost {
					monitor = simulated.Silent()
				} else if i%10 == 0 {
					monitor = simulated.Answering(simulated.Dead("data", fmt.Sprint("web-", i), event.AttemptsFail))
				}
				o.AddNode(simulated.NodeName(i), "a", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					time.Sleep(latency)
					monitor.ServeHTTP(w, r)
				}))
				o.Pods[i].Annotations = map[string]string{"padding": strings.Repeat("x", 10<<10)} // about the size of a real pod
			}
		})
		var times samples
		for range 3 {
			began := time.Now()
			text, err := exec.Command(node.MonitorBinary(t), "status", "--cluster", "--kubeconfig="+api.Kubeconfig, "-o", "json").Output()
			times = append(times, time.Since(began))
			must(t, err)
			var view cluster.View
			if must(t, json.Unmarshal(text, &view)); view.Totals.Answered != nodes-lost {
				t.Fatalf("%d nodes answered, of %d", view.Totals.Answered, nodes-lost)
			}
		}
		row(fmt.Sprintf("%d nodes %v away, %d silent", nodes, latency, lost), "%v, target < %v: %s", times, target, metOrMissed(times.quantile(1) < target))
	}
}
