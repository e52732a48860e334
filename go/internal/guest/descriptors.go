package guest

import "golang.org/x/sys/unix"

// descriptorTableSize costs the kernel 128 KiB.
const descriptorTableSize = 16 << 10

// GrowDescriptorTable has the kernel make room for many descriptors now, and opens none.
//
// The kernel otherwise doubles the table each time that it is full, which takes tens of milliseconds in a process
// with threads. Every call that opens a connection meanwhile waits, and on a thread of its own. This function takes
// as long, but nobody waits for it while the old table has room.
func GrowDescriptorTable() {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it fails only for a bad argument
	// The kernel makes room for the copy before it finds that there is nothing to copy.
	_ = unix.Dup3(-1, int(min(limit.Cur, descriptorTableSize))-1, 0)
}
