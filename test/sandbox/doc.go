// Package sandbox runs a test binary or a program in mount and PID namespaces
// of its own, so that whatever it mounts or starts ends with it.
//
//	func TestMain(m *testing.M) { sandbox.Main(m) }
//
//	func TestSomething(t *testing.T) {
//		sandbox.NeedFUSE(t) // or Need, before the first mount
//	}
//
// Inside, the caller is root (of a user namespace, unless it was root before),
// /proc shows only its own processes, os.TempDir is a private tmpfs with a
// short path, and all mounts are shared, though not with the machine. This is
// for tidiness; it is no security boundary.
//
// The package imports nothing of the product.
package sandbox
