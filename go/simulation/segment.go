package simulation

import (
	"slices"
	"time"

	"mooncake_go/go/protocol/object"
)

// cellBytes is the unit of simulated memory. Every object is a whole number of cells.
const cellBytes = 1024

// A value stands for the bytes of one write. A cell or a file holds one.
type value uint64

// garbage is what damage leaves. Checksums catch it, and nothing else that is
// wrong: as in a ranged read, another object's bytes are caught only by the stamp.
const garbage value = 1<<64 - 1

// A segment implements the node core's Segment. It reuses the cells that were
// freed last, so a reader or a writer that is let in too late does harm at once.
type segment struct {
	cells       []value
	free        []int
	allocations map[object.Stamp][]int
	lastStamp   object.Stamp
}

func newSegment(cells int) *segment {
	s := &segment{cells: make([]value, cells), allocations: map[object.Stamp][]int{}}
	for cell := range cells {
		s.free = append(s.free, cell)
	}
	return s
}

func (s *segment) Capacity() uint64 { return uint64(len(s.cells)) * cellBytes }

func (s *segment) used() uint64 { return uint64(len(s.cells)-len(s.free)) * cellBytes }

func (s *segment) Allocate(size uint64) (object.Stamp, bool) {
	left := len(s.free) - int(size/cellBytes)
	if left < 0 {
		return 0, false
	}
	s.lastStamp++
	s.allocations[s.lastStamp] = append([]int(nil), s.free[left:]...)
	s.free = s.free[:left]
	return s.lastStamp, true
}

func (s *segment) Size(stamp object.Stamp) uint64 { return uint64(len(s.find(stamp))) * cellBytes }

func (s *segment) Free(stamp object.Stamp) {
	s.free = append(s.free, s.find(stamp)...)
	delete(s.allocations, stamp)
}

func (s *segment) find(stamp object.Stamp) []int {
	if !s.intact(stamp) {
		panic("the core has used a stamp that it had freed")
	}
	return s.allocations[stamp]
}

func (s *segment) intact(stamp object.Stamp) bool { return s.allocations[stamp] != nil }

func (s *segment) damaged(stamp object.Stamp) bool {
	return slices.ContainsFunc(s.find(stamp), func(cell int) bool { return s.cells[cell] == garbage })
}

func (s *segment) fill(cells []int, v value) {
	for _, cell := range cells {
		s.cells[cell] = v
	}
}

// read copies an allocation as a client does: it finds the stamp, takes its time
// over the bytes, and believes them only if the stamp is still there.
func (s *segment) read(t *task, stamp object.Stamp, duration time.Duration) (value, error) {
	cells := s.allocations[stamp]
	t.sleep(duration)
	if cells == nil || !s.intact(stamp) {
		return 0, object.Stale
	}
	v := s.cells[cells[0]]
	for _, cell := range cells {
		if s.cells[cell] == garbage {
			return 0, object.Corrupt
		}
		if s.cells[cell] != v {
			t.fail(ErrWrongBytes, "stamp %d has bytes of values %d and %d", stamp, v, s.cells[cell])
		}
	}
	return v, nil
}
