package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/kube/requests"
	recorded "github.com/csi-medic/csi-medic/internal/requests"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// rehearsal is how far a repair of one volume gets before it would change anything.
type rehearsal struct {
	volume.Volume
	// namespaces are those of its pods, as far as they are known.
	namespaces []string
	// secrets has the error of reading each that the volume names.
	secrets map[corev1.SecretReference]error
	// republished is true if kubelet has the driver repair the host.
	republished bool
	err         error
}

// rehearse fills in a rehearsal. It calls the driver only to ask what it can do.
type rehearse func(context.Context, *rehearsal)

// errNoSource is the error of every volume of a monitor that has neither a proxy nor the API server.
var errNoSource = errors.New("neither a proxy nor the API server supplies its requests")

// fromAPI builds the requests with the very code that a repair uses. What it starts ends with ctx.
func fromAPI(ctx context.Context, running *sync.WaitGroup, client *kube.Client, kubeletDir string, policy repair.Policy) rehearse {
	cache, synced := pods.NewCache(client, nil), make(chan struct{})
	cache.OnSync(sync.OnceFunc(func() { close(synced) }))
	running.Go(func() { cache.Run(ctx) })
	drivers := clients.NewDrivers(clients.Options{Dirs: []string{registryDir(kubeletDir)}})
	running.Go(func() { <-ctx.Done(); drivers.Close() })
	listed, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	select {
	case <-synced:
	case <-listed.Done():
	}

	var asked, read sync.Map // by driver, and by Secret
	source := requests.Source{Client: client, Pods: cache, KubeletDir: kubeletDir, Policy: func() repair.Policy { return policy }}
	source.Capabilities = func(ctx context.Context, driver string) ([]requests.Capability, error) {
		return once(&asked, driver, func() ([]requests.Capability, error) {
			ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
			defer cancel()
			capabilities, err := requests.AskDrivers(drivers)(ctx, driver)
			if err != nil {
				err = silentDriver{err}
			}
			return capabilities, err
		})
	}
	return func(ctx context.Context, r *rehearsal) {
		for _, uid := range r.Pods() {
			if pod := cache.Get(uid); pod != nil {
				r.namespaces = append(r.namespaces, pod.Namespace)
			}
		}
		if policy.Mode(r.ID.Driver) == repair.Containers {
			return
		}
		built, err := source.Requests(ctx, r.Volume)
		if r.republished, r.err = built.Republished && policy.Mode(r.ID.Driver) == "", err; r.republished {
			return
		}
		refs, _ := source.Secrets(ctx, r.Volume) // Requests has met the same error
		r.secrets = map[corev1.SecretReference]error{}
		for _, ref := range refs {
			_, r.secrets[ref] = once(&read, ref, func() (struct{}, error) {
				return struct{}{}, client.Get(ctx, kube.GetSecret(ref.Namespace), ref.Name, &corev1.Secret{})
			})
		}
	}
}

// once asks each question once, however many volumes have it.
func once[K comparable, V any](answers *sync.Map, key K, ask func() (V, error)) (V, error) {
	answer, _ := answers.LoadOrStore(key, sync.OnceValues(ask))
	return answer.(func() (V, error))()
}

// silentDriver is the error of a driver that does not say what it can do.
type silentDriver struct{ error }

func registryDir(kubeletDir string) string { return filepath.Join(kubeletDir, "plugins_registry") }

// outsideSockets sorts the directories of the registered drivers' sockets that lie outside kubelet's.
// Those that cannot be seen from here are by driver.
func outsideSockets(ctx context.Context, kubeletDir string) (hidden map[string]string, inUse []string) {
	hidden = map[string]string{}
	entries, _ := os.ReadDir(registryDir(kubeletDir))
	for _, entry := range entries {
		info, err := askSocket(ctx, filepath.Join(registryDir(kubeletDir), entry.Name()), func(ctx context.Context, conn *clients.Conn) (*registration.PluginInfo, error) {
			return registration.NewRegistrationClient(conn).GetInfo(ctx, &registration.InfoRequest{})
		})
		if err != nil || !filepath.IsAbs(info.GetEndpoint()) {
			continue
		}
		dir := filepath.Dir(info.GetEndpoint())
		if _, inside := mount.Below(kubeletDir, dir); inside {
			continue
		}
		_, mounted := mount.TopAt(dir) // a driver that is restarting has no socket
		if _, err := os.Stat(info.GetEndpoint()); err == nil || mounted {
			inUse = append(inUse, dir)
		} else if _, err := os.Stat(dir); errors.Is(err, os.ErrNotExist) {
			hidden[info.GetName()] = dir
		}
	}
	return hidden, inUse
}

// fromProxy looks for what the proxy has recorded, and returns the name of its driver.
func fromProxy(ctx context.Context, address, stateDir string) (rehearse, string, error) {
	info, err := askSocket(ctx, address, func(ctx context.Context, conn *clients.Conn) (*csi.GetPluginInfoResponse, error) {
		return csi.NewIdentityClient(conn).GetPluginInfo(ctx, &csi.GetPluginInfoRequest{})
	})
	if err != nil {
		return nil, "", fmt.Errorf("the driver at %s does not answer: %w", address, err)
	}
	return func(_ context.Context, r *rehearsal) { r.err = recorded.CheckStored(stateDir, r.Volume) }, info.GetName(), nil
}

func askSocket[Reply any](ctx context.Context, address string, ask func(context.Context, *clients.Conn) (*Reply, error)) (*Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	socket := clients.NewDriver(address, clients.Options{})
	defer socket.Close()
	conn, err := socket.Get(ctx, "")
	if err != nil {
		return nil, err
	}
	return ask(ctx, conn)
}
