//go:build !amd64

package proc

// No system call has this number.
const legacyOpen = -2

func legacyChanges() []int {
	const renameat = 38 // on arm64; RISC-V leaves the number unused
	return []int{renameat}
}
