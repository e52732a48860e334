package segment

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/bits"
	"os"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"mooncake_go/go/internal/cgroup"
	"mooncake_go/go/internal/guest"
	"mooncake_go/go/protocol/object"
)

const (
	// A granule's record is a quarter of its size, and the table is sparse, so
	// it is sized to spare: records are reused only within their size class.
	tableSpareBytes = 64 << 20
	maxTableBytes   = 8 * unitWords << 32

	recordClasses = 33
)

// A Segment is the node's side of its memory. Allocate and Free must
// not run at the same time; all else may.
type Segment struct {
	*View
	tableFD, payloadFD int
	attachments        atomic.Int64

	space       extents
	freeRecords [recordClasses][]uint32 // by log2 of their size in units
	usedUnits   uint64
	scratch     []object.Range

	freshTable, freshPayload committer
	lasting                  *lasting // nil unless it is in Files
}

// New returns a segment that holds size bytes, rounded down to granules. The
// host commits the memory as it is first written.
func New(size uint64) (*Segment, error) {
	if err := CheckSize(size); err != nil {
		return nil, err
	}
	return inMemoryFile(size, 0)
}

func inMemoryFile(size uint64, flags int) (*Segment, error) {
	create := func() (int, error) { return createFile("mooncake_go payload", size, flags) }
	return open(object.Range{Length: size}, nil, create)
}

// CheckSize reports why this process could never fill a segment of size bytes.
func CheckSize(size uint64) error {
	limit, name := cgroup.HostMemory(), "this host's memory"
	if container := cgroup.Memory.OfContainer(); container < limit {
		limit, name = container, "this container's memory limit"
	}
	if size > limit {
		return object.Errorf(object.Invalid, "the segment size %s is larger than %s, %s",
			humanize.IBytes(size), name, humanize.IBytes(limit))
	}
	// This may yet work: other cgroups are charged for what their clients write first, and for an earlier node's files.
	if own := cgroup.Memory.OfProcess(); size > own {
		slog.Warn("the segment is larger than this process's memory limit, which may kill it as the segment fills",
			"segment", humanize.IBytes(size), "limit", humanize.IBytes(own))
	}
	return nil
}

// TableBytes is the size of a table that has room for any objects that fit a segment.
func TableBytes(size uint64) uint64 {
	return min(object.Footprint(size/2)+tableSpareBytes, maxTableBytes)
}

// OverFile returns a segment whose payload is a span of an existing file, such
// as one on hugetlbfs. What the span held is overwritten.
func OverFile(path string, span object.Range) (*Segment, error) {
	if span.Offset%uint64(os.Getpagesize()) != 0 {
		return nil, object.Errorf(object.Invalid, "the offset %d is not on a page boundary", span.Offset)
	}
	return open(span, nil, func() (int, error) {
		fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return -1, object.Errorf(object.Invalid, "can't open %q: %w", path, err)
		}
		guest.Own(fd)
		return fd, nil
	})
}

// OverMemory returns a segment whose payload is memory that outlives it. It can't be shared.
func OverMemory(memory []byte) (*Segment, error) {
	return open(object.Range{Length: uint64(len(memory))}, memory, func() (int, error) { return -1, nil })
}

func open(payload object.Range, borrowed []byte, openPayload func() (int, error)) (*Segment, error) {
	size := payload.Length
	if size < object.Granule {
		return nil, object.Errorf(object.Invalid, "the segment size %d is below the least, %d bytes", size, object.Granule)
	}
	size -= size % object.Granule
	payload.Length = size
	s := &Segment{tableFD: -1, payloadFD: -1, usedUnits: 1}
	var err error
	if s.tableFD, err = createFile("mooncake_go table", TableBytes(size), 0); err == nil {
		s.payloadFD, err = openPayload()
	}
	if err == nil {
		s.View, err = mapView(s.tableFD, s.payloadFD, unix.PROT_READ|unix.PROT_WRITE, &payload, borrowed)
	}
	if err != nil {
		s.closeFiles()
		return nil, fmt.Errorf("can't create a segment of %s: %w", humanize.IBytes(size), err)
	}
	s.commitAhead()
	// Our mapping stays writable, and no later one can be. It takes Linux 5.1.
	_, _ = unix.FcntlInt(uintptr(s.tableFD), unix.F_ADD_SEALS, unix.F_SEAL_FUTURE_WRITE)
	s.space.release(object.Range{Length: size})
	return s, nil
}

// commitAhead says where and when the host is to commit the segment's pages.
func (s *Segment) commitAhead() {
	if !s.borrowed {
		pinPolicy(s.payload)
		s.freshPayload.memory = s.payload
	}
	s.freshTable.memory = s.Table()
	s.freshTable.stepBytes, s.freshPayload.stepBytes = stretchBytes/4, stretchBytes
}

func createFile(name string, size uint64, flags int) (int, error) {
	fd, err := unix.MemfdCreate(name, flags|unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, err
	}
	guest.Own(fd)
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	}
	return fd, err
}

// Capacity is the sum of footprints that the segment can hold.
func (s *Segment) Capacity() uint64 { return uint64(len(s.payload)) }

// Allocate stamps room for an object. It fails only if fewer bytes are free
// than the object's footprint.
func (s *Segment) Allocate(size uint64) (object.Stamp, bool) {
	if object.Footprint(size) > s.space.free {
		return 0, false
	}
	s.scratch = s.space.take(s.scratch[:0], object.Footprint(size))
	runs := uint64(len(s.scratch))
	unit, ok := s.takeRecord(recordWords(size, runs))
	if !ok {
		for _, r := range s.scratch {
			s.space.release(r)
		}
		return 0, false
	}
	if s.lasting != nil {
		s.claimRuns(s.scratch, size)
	}
	record := s.table[uint64(unit)*unitWords:]
	generation := record[countsWord]>>32 + 1
	record[sizeWord], record[countsWord] = size, generation<<32|runs
	var end uint64
	for i, r := range s.scratch {
		end += r.Length
		record[headerWords+2*i], record[headerWords+2*i+1] = r.Offset, end
		s.freshPayload.used(r.End())
	}
	stamp := generation<<32 | uint64(unit)
	atomic.StoreUint64(&record[stampWord], stamp)
	return object.Stamp(stamp), true
}

func recordClass(words uint64) int { return bits.Len64((words - 1) / unitWords) }

func (s *Segment) takeRecord(words uint64) (unit uint32, ok bool) {
	class := recordClass(words)
	if free := s.freeRecords[class]; len(free) > 0 {
		s.freeRecords[class] = free[:len(free)-1]
		return free[len(free)-1], true
	}
	if (s.usedUnits+1<<class)*unitWords > uint64(len(s.table)) {
		return 0, false
	}
	if s.lasting != nil {
		extended := s.extendTable(class)
		if !extended {
			return 0, false
		}
	}
	unit = uint32(s.usedUnits)
	s.usedUnits += 1 << class
	s.freshTable.used(8 * unitWords * s.usedUnits)
	return unit, true
}

// Size is the size of the object with the given stamp, which must be live.
func (s *Segment) Size(stamp object.Stamp) uint64 { return s.table[position(stamp)+sizeWord] }

// Free erases a live stamp and takes its memory back.
func (s *Segment) Free(stamp object.Stamp) {
	size := s.Size(stamp)
	allocation, _ := s.Find(stamp, size)
	class := recordClass(recordWords(size, uint64(len(allocation.runs))))
	atomic.StoreUint64(&s.table[position(stamp)+stampWord], vacancy(class))
	fence()
	var start uint64
	for _, run := range allocation.runs {
		r := object.Range{Offset: run.offset, Length: run.end - start}
		s.space.release(r)
		if s.lasting != nil {
			s.lasting.scrubber.freed(r)
		}
		start = run.end
	}
	if generation := stamp >> 32; generation < math.MaxUint32 { // else the record retires
		s.freeRecords[class] = append(s.freeRecords[class], uint32(stamp))
	}
}

// A Share is a segment's files, opened anew for one other mapping.
type Share struct {
	TableFD, PayloadFD int
	Attachment         int64
}

// Close closes this process's descriptors of the share.
func (s Share) Close() {
	_ = unix.Close(s.TableFD)
	_ = unix.Close(s.PayloadFD)
}

// Share opens the segment for Attach. The payload's file description holds a
// lock, which the kernel drops with the last descriptor or mapping of it: that
// is how Attached knows, in any PID namespace, that a writer can write no more.
func (s *Segment) Share() (Share, error) {
	if s.borrowed {
		return Share{}, object.Errorf(object.Unsupported, "the segment is in a fabric's memory")
	}
	reopen := func(fd, mode int) (int, error) {
		return unix.Open(fmt.Sprintf("/proc/self/fd/%d", fd), mode|unix.O_CLOEXEC, 0)
	}
	table, tableErr := reopen(s.tableFD, unix.O_RDONLY)
	payload, payloadErr := reopen(s.payloadFD, unix.O_RDWR)
	share := Share{table, payload, s.attachments.Add(1)}
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: share.Attachment, Len: 1}
	if err := errors.Join(tableErr, payloadErr, unix.FcntlFlock(uintptr(payload), unix.F_OFD_SETLK, &lock)); err != nil {
		share.Close()
		return Share{}, object.Errorf(object.Unsupported, "can't share the segment: %w", err)
	}
	return share, nil
}

// Attached reports whether a share is still open or mapped anywhere.
func (s *Segment) Attached(attachment int64) bool {
	if attachment <= 0 {
		return false
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: attachment, Len: 1}
	err := unix.FcntlFlock(uintptr(s.payloadFD), unix.F_OFD_GETLK, &lock)
	return err == nil && lock.Type != unix.F_UNLCK
}

// Close releases this process's hold on the memory.
func (s *Segment) Close() {
	s.freshTable.working.Wait()
	s.freshPayload.working.Wait()
	s.View.Close()
	s.closeFiles()
}

func (s *Segment) closeFiles() {
	for _, fd := range []int{s.tableFD, s.payloadFD} {
		guest.Disown(fd)
		_ = unix.Close(fd)
	}
}
