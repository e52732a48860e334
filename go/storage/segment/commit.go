package segment

import (
	"errors"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"mooncake_go/go/internal/guest"
)

// A committer has the host commit a file's memory just ahead of its first use,
// in the background, so that the puts which fill a new segment don't wait for that.
type committer struct {
	memory    []byte
	stepBytes uint64
	reached   uint64
	busy      atomic.Bool
	working   guest.Group
}

// used says that the memory is in use up to end.
func (c *committer) used(end uint64) {
	next := (end/c.stepBytes + 1) * c.stepBytes
	if next < c.reached || next >= uint64(len(c.memory)) || c.busy.Swap(true) {
		return
	}
	c.reached = min(next+c.stepBytes, uint64(len(c.memory)))
	pages := c.memory[next:c.reached]
	c.working.Go("committing memory", func() {
		defer c.busy.Store(false)
		commit(pages)
	})
}

// populate maps pages, and commits those that are new. Before Linux 5.14 it
// fails, and they fault in one by one.
func populate(pages []byte) { _ = unix.Madvise(pages, unix.MADV_POPULATE_READ) }

// commit is populate, but makes one transparent huge page of a stretch that is new. That is committed several times
// faster than small pages are, and each client then maps it with one entry.
func commit(pages []byte) {
	paused := int64(guest.BootTime()) < collapsePausedUntil.Load()
	if len(pages) == stretchBytes && !paused && isNew(pages) {
		err := collapse(pages) // after any failure, the stretch just keeps small pages
		if errors.Is(err, unix.ENOMEM) {
			collapsePausedUntil.Store(int64(guest.BootTime() + collapsePause))
		}
	}
	populate(pages)
}

// collapsePause follows the kernel's failure to find a huge page, since each search may stall a call.
const collapsePause = 5 * time.Second

var collapsePausedUntil atomic.Int64 // a guest.BootTime

// isNew reports whether the host has yet to commit the last of some pages.
func isNew(pages []byte) bool {
	var state byte
	last := pages[len(pages)-os.Getpagesize():]
	_, _, errno := unix.Syscall(unix.SYS_MINCORE,
		uintptr(unsafe.Pointer(&last[0])), uintptr(len(last)), uintptr(unsafe.Pointer(&state)))
	return errno == 0 && state&1 == 0
}

// collapse asks for a huge page. Most hosts give shared memory none at a fault, but do on request, from Linux 6.1 on.
func collapse(stretch []byte) error {
	// The kernel needs one small page to start from, and puts the huge one on that page's NUMA node.
	// So each stretch starts from another, in case the policy interleaves them.
	number, pageBytes := int(uintptr(unsafe.Pointer(&stretch[0]))/stretchBytes), os.Getpagesize()
	populate(stretch[number*pageBytes%stretchBytes:][:pageBytes])
	return unix.Madvise(stretch, unix.MADV_COLLAPSE)
}

// GetsHugePages reports whether this host gives a segment transparent huge pages on request, just now.
func GetsHugePages() bool {
	trial, err := New(stretchBytes)
	if err != nil {
		return false
	}
	defer trial.Close()
	return collapse(trial.payload) == nil
}
