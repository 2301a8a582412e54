package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/csi-medic/csi-medic/deploy/embedded"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func main() {
	dir, err := os.MkdirTemp("", "node")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(run(dir), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

// run starts the driver on a node that lies in dir, and plays kubelet.
func run(dir string) error {
	if err := os.Mkdir(dir+"/pods", 0o750); err != nil {
		return err
	}
	recovered := make(chan struct{})
	sawRecovered := sync.OnceFunc(func() { close(recovered) })
	opts := embedded.Options{Endpoint: dir + "/csi.sock", KubeletDir: dir, StateDir: dir + "/state", Events: func(e event.Event) {
		switch e := e.(type) {
		case event.VolumeUnhealthy:
			fmt.Println(e.Handle, "is", e.Reason)
		case event.RemountFailed:
			fmt.Println(e.Handle, "is not yet repaired:", e.Error)
		case event.VolumeRecovered:
			fmt.Println(e.Handle, "works again after a", e.Action)
			sawRecovered()
		}
	}}
	listener, err := net.Listen("unix", opts.Endpoint)
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	served := make(chan error)
	go func() {
		err := serve(ctx, listener, opts)
		stop()
		served <- err
	}()
	err = playKubelet(ctx, opts.Endpoint, dir+"/target", recovered)
	stop()
	return errors.Join(<-served, err)
}

func playKubelet(ctx context.Context, endpoint, target string, recovered <-chan struct{}) error {
	conn, err := grpc.NewClient("unix://"+endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	node := csi.NewNodeClient(conn)
	if _, err := node.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{VolumeId: "scratch", TargetPath: target}); err != nil {
		return fmt.Errorf("publishing at %s: %w", target, err)
	}
	// Only a volume that was seen mounted is repaired, and then it has figures.
	for total := int64(0); total == 0; time.Sleep(10 * time.Millisecond) {
		stats, err := node.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: "scratch", VolumePath: target})
		if err != nil {
			return fmt.Errorf("asking for the volume's figures: %w", err)
		}
		total = stats.GetUsage()[0].GetTotal()
	}
	if err := syscall.Unmount(target, syscall.MNT_DETACH); err != nil {
		return fmt.Errorf("taking the mount away: %w", err)
	}
	select {
	case <-recovered:
	case <-ctx.Done():
		return fmt.Errorf("waiting for the repair: %w", ctx.Err())
	}
	if _, err := node.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: "scratch", TargetPath: target}); err != nil {
		return fmt.Errorf("unpublishing %s: %w", target, err)
	}
	fmt.Println("the new mount was unpublished")
	return nil
}
