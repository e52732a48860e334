package guest

import "golang.org/x/sys/unix"

// descriptorTableSize costs the kernel 128 KiB.
const descriptorTableSize = 16 << 10

// GrowDescriptorTable has the kernel make room for many descriptors now, and opens none.
//
// The kernel otherwise doubles the table each time that it is full, which takes tens of milliseconds in a process
// with threads. Each call that opens a connection meanwhile blocks a thread. Growing it here is as slow, but
// blocks nobody while the old table has room.
func GrowDescriptorTable() {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it fails only for a bad argument
	// This fails with EBADF, but only after the kernel has grown the table to hold the target.
	_ = unix.Dup3(-1, int(min(limit.Cur, descriptorTableSize))-1, 0)
}
