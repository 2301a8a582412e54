package registry_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// A driver that restarts says where its volumes belong, and learns that one has lost its mount.
func ExampleVolumes_Expect() {
	target, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.Remove(target) }()

	volumes, err := registry.NewVolumes(registry.VolumeOptions{})
	if err != nil {
		log.Fatal(err)
	}
	volumes.Expect(volume.ID{Driver: "s3.example", Handle: "data"}, volume.Target, target)
	found, err := volumes.Survey(context.Background()) // Run would keep checking
	if err != nil {
		log.Fatal(err)
	}
	for _, v := range found {
		fmt.Println(v.ID.Handle, v.Condition, v.Reason)
	}
	// Output: data Unhealthy NotMounted
}
