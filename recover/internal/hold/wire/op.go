package wire

// Op is a request's opcode. go-fuse does not export them.
type Op uint32

// The opcodes that are told apart, as in the kernel's fuse.h.
const (
	Lookup      Op = 1
	Forget      Op = 2
	Getattr     Op = 3
	Setattr     Op = 4
	Readlink    Op = 5
	Symlink     Op = 6
	Mknod       Op = 8
	Mkdir       Op = 9
	Unlink      Op = 10
	Rmdir       Op = 11
	Rename      Op = 12
	Link        Op = 13
	Open        Op = 14
	Read        Op = 15
	Write       Op = 16
	Statfs      Op = 17
	Release     Op = 18
	Fsync       Op = 20
	Setxattr    Op = 21
	Getxattr    Op = 22
	Listxattr   Op = 23
	Removexattr Op = 24
	Flush       Op = 25
	Opendir     Op = 27
	Readdir     Op = 28
	Releasedir  Op = 29
	Fsyncdir    Op = 30
	Getlk       Op = 31
	Setlk       Op = 32
	Setlkw      Op = 33
	Access      Op = 34
	Create      Op = 35
	Interrupt   Op = 36
	Ioctl       Op = 39
	Poll        Op = 40
	NotifyReply Op = 41
	BatchForget Op = 42
	Fallocate   Op = 43
	Readdirplus Op = 44
	Rename2     Op = 45
	Lseek       Op = 46
	CopyRange   Op = 47
	Tmpfile     Op = 51
	Statx       Op = 52
	CopyRange64 Op = 53
)
