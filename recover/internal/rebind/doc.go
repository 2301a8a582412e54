// Package rebind replaces one mount in a running container, or one of kubelet's subPath binds.
//
// The container gets exactly what it had: the same subdirectory, flags, propagation
// and nested mounts. What cannot be matched is refused before the container is touched.
package rebind
