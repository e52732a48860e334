package segment

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/protocol/object"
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
	makeHuge(pages)
	populate(pages)
}

// makeHuge commits a stretch that is new as one huge page, if it can. After any failure, the stretch gets small pages.
func makeHuge(pages []byte) {
	paused := int64(guest.BootTime()) < collapsePausedUntil.Load()
	if len(pages) != stretchBytes || paused || !isNew(pages) {
		return
	}
	if err := collapse(pages); errors.Is(err, unix.ENOMEM) {
		collapsePausedUntil.Store(int64(guest.BootTime() + collapsePause))
	}
}

const (
	maxCommitters    = 8  // threads that zero the huge pages of one file
	stretchesPerTurn = 16 // for each of them, between two looks at the deadline
)

// CommitHugePages commits as much of a new file on a tmpfs as the host has transparent huge pages for.
// It must come before the file is reserved, which is done in small pages.
func CommitHugePages(d guest.Deadline, fd int) (err error) {
	memory, err := mapFile(fd, object.Range{Length: fileSize(fd)}, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unmap(memory)) }()
	committers := min(runtime.GOMAXPROCS(0), maxCommitters)
	for turn := range slices.Chunk(memory, committers*stretchesPerTurn*stretchBytes) {
		err = guest.Parallel(d, committers, len(turn)/stretchBytes, func(i int) {
			makeHuge(turn[i*stretchBytes:][:stretchBytes])
		})
		if err = cmp.Or(err, d.Err()); err != nil {
			return err
		}
	}
	return nil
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
