package registry

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// subPathBind is the kind of kubelet's binds, which a Volume lists among its Binds.
const subPathBind = MountKind(kubeletdir.SubPath)

// place is what a path in kubelet's directory says by itself.
type place struct {
	kind      MountKind
	pod, name string
}

func (v *Volumes) placeOf(resolved string) (place, bool) {
	rel, ok := mount.Below(v.resolvedDir, resolved)
	if !ok || v.resolvedDir == "" {
		return place{}, false
	}
	p, ok := kubeletdir.Parse(rel)
	return place{MountKind(p.Kind), p.Pod, p.Name}, ok
}

func (p place) targetSuffix() string { return kubeletdir.TargetSuffix(p.pod, p.name) }

// resolveKubeletDir returns the directory as the mount table spells it.
func resolveKubeletDir(dir string) (string, error) {
	if pods, err := os.Stat(filepath.Join(dir, "pods")); err != nil {
		return "", fmt.Errorf("%s is not kubelet's directory (its --root-dir): %w", dir, err)
	} else if !pods.IsDir() {
		return "", fmt.Errorf("%s is not kubelet's directory (its --root-dir): pods is not a directory", dir)
	}
	return filepath.EvalSymlinks(dir)
}

// CheckKubeletDir says why dir cannot be VolumeOptions.KubeletDir.
func CheckKubeletDir(dir string) error {
	_, err := resolveKubeletDir(dir)
	return err
}
