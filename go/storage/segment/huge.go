package segment

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"mooncake_go/go/internal/cgroup"
	"mooncake_go/go/internal/guest"
	"mooncake_go/go/protocol/object"
)

// NewHuge is New, in the host's reserved huge pages of pageBytes, which is a power of two. It rounds size up to
// such pages, and takes them from the reserve at once. NICs and GPUs need far fewer translations for them.
func NewHuge(size, pageBytes uint64) (*Segment, error) {
	size = (size + pageBytes - 1) / pageBytes * pageBytes
	// A cgroup may be let reserve more than it may touch, and would then be killed by SIGBUS.
	page := fmt.Sprintf("%dMB", pageBytes>>20)
	if pageBytes >= 1<<30 {
		page = fmt.Sprintf("%dGB", pageBytes>>30)
	}
	limit := cgroup.HugePages(page).OfProcess()
	if size > limit {
		return nil, object.Errorf(object.Invalid, "this process may use only %s of huge pages", humanize.IBytes(limit))
	}
	flags := unix.MFD_HUGETLB | bits.TrailingZeros64(pageBytes)<<unix.MFD_HUGE_SHIFT
	return inMemoryFile(size, flags)
}

const (
	maxCommitters    = 8  // threads that zero the huge pages of one file
	stretchesPerTurn = 16 // for each of them, between two looks at the deadline
)

// CommitHugePages commits a new file on a tmpfs in transparent huge pages, until the host has no more to give.
// It must come before the file is reserved, which is done in small pages.
func CommitHugePages(d guest.Deadline, fd int) (err error) {
	memory, err := mapFile(fd, object.Range{Length: fileSize(fd)}, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unmap(memory)) }()
	committers := min(runtime.GOMAXPROCS(0), maxCommitters)
	for turn := range slices.Chunk(memory, committers*stretchesPerTurn*stretchBytes) {
		var gotAny atomic.Bool
		err = guest.Parallel(d, committers, len(turn)/stretchBytes, func(i int) {
			if collapse(turn[i*stretchBytes:][:stretchBytes]) == nil {
				gotAny.Store(true)
			}
		})
		err = cmp.Or(err, d.Err())
		if err != nil || !gotAny.Load() { // each search that fails is slow
			return err
		}
	}
	return nil
}

// PageBytes is the size of the payload's pages, unless the kernel joins them of its own accord.
func (s *Segment) PageBytes() uint64 {
	var fs unix.Statfs_t
	if unix.Fstatfs(s.payloadFD, &fs) != nil || fs.Type != unix.HUGETLBFS_MAGIC {
		return uint64(unix.Getpagesize())
	}
	return uint64(fs.Bsize)
}
