package segment

import (
	"math"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"mooncake_go/go/protocol/object"
)

// Files are a segment's files, where they outlive its node. The process may be
// killed between any two stores, and each leaves a table that TakeOver can read.
// The Segment that is made of them closes the descriptors, as does a failure to make it.
type Files struct {
	TableFD, PayloadFD int
	// ReserveTable has the filesystem back the table's first bytes, or reports that it can't.
	ReserveTable func(bytes uint64) bool
}

// lasting is what a segment in Files has besides.
type lasting struct {
	reserveTable func(bytes uint64) bool
	scrubber     scrubber
	// earlierShares is the highest attachment that an earlier node's client had at the takeover.
	earlierShares int64
}

// InFiles returns an empty segment in files that have their sizes, and hold only zeros.
func InFiles(files Files) (*Segment, error) {
	size := fileSize(files.PayloadFD)
	s, err := mapFiles(files, &object.Range{Length: size})
	if err != nil {
		return nil, err
	}
	s.table[usedUnitsWord] = s.usedUnits
	s.space.release(object.Range{Length: size})
	return s, nil
}

// TakeOver returns the segment that an earlier node left in files, and the stamps
// of its allocations. It fails with Corrupt if the table makes no sense.
func TakeOver(files Files) (*Segment, []object.Stamp, error) {
	s, err := mapFiles(files, nil)
	if err != nil {
		return nil, nil, err
	}
	used := newGranuleSet(s.Capacity())
	stamps, err := s.readTable(used)
	if err == nil {
		s.lasting.earlierShares, err = s.highestShare()
	}
	if err != nil {
		s.Close()
		return nil, nil, err
	}
	s.attachments.Store(s.lasting.earlierShares)
	s.releaseAllBut(used)
	return s, stamps, nil
}

func mapFiles(files Files, fresh *object.Range) (*Segment, error) {
	s := &Segment{tableFD: files.TableFD, payloadFD: files.PayloadFD, usedUnits: 1}
	var err error
	s.View, err = mapView(s.tableFD, s.payloadFD, unix.PROT_READ|unix.PROT_WRITE, fresh, nil)
	if err != nil {
		s.closeFiles()
		return nil, err
	}
	s.commitAhead()
	s.lasting = &lasting{reserveTable: files.ReserveTable}
	s.lasting.scrubber.dirty = newGranuleSet(s.Capacity())
	return s, nil
}

// readTable finds every record. It puts the vacant ones on their lists, and adds the others' runs to used.
func (s *Segment) readTable(used granuleSet) (stamps []object.Stamp, err error) {
	end := s.table[usedUnitsWord]
	whole := s.table[payloadOffsetWord] == 0 && s.Capacity() == fileSize(s.payloadFD)
	if !whole || end == 0 || end > uint64(len(s.table))/unitWords {
		return nil, object.Errorf(object.Corrupt, "the table's header is damaged")
	}
	if !s.lasting.reserveTable(8 * unitWords * end) {
		return nil, object.Errorf(object.Corrupt, "the table has holes")
	}
	stamps = make([]object.Stamp, 0, end) // a record takes at least one unit
	for s.usedUnits < end {
		record := s.table[s.usedUnits*unitWords:]
		class, vacant := vacantClass(record[stampWord])
		sound := vacant
		if !vacant {
			class, sound = s.readRecord(record, used)
			stamps = append(stamps, object.Stamp(record[stampWord]))
		}
		if !sound || s.usedUnits+1<<class > end {
			return nil, object.Errorf(object.Corrupt, "the table's record at byte %d is damaged", 8*unitWords*s.usedUnits)
		}
		if vacant && record[countsWord]>>32 < math.MaxUint32 {
			s.freeRecords[class] = append(s.freeRecords[class], uint32(s.usedUnits))
		}
		s.usedUnits += 1 << class
	}
	return stamps, nil
}

// readRecord adds the runs of the record at usedUnits to used, and reports whether it is sound.
func (s *Segment) readRecord(record []uint64, used granuleSet) (class int, sound bool) {
	stamp, size := record[stampWord], record[sizeWord]
	if stamp != record[countsWord]>>32<<32|s.usedUnits {
		return 0, false
	}
	allocation, found := s.Find(object.Stamp(stamp), size)
	if !found {
		return 0, false
	}
	var start uint64
	for _, run := range allocation.runs {
		r := object.Range{Offset: run.offset, Length: run.end - start}
		if run.end <= start || (r.Offset|r.Length)%object.Granule != 0 || !r.Within(s.Capacity()) {
			return 0, false
		}
		overlaps := used.add(r)
		if overlaps {
			return 0, false
		}
		start = run.end
	}
	return recordClass(recordWords(size, uint64(len(allocation.runs)))), start == object.Footprint(size)
}

// releaseAllBut frees the rest of the payload. The earlier node may not have scrubbed it.
func (s *Segment) releaseAllBut(used granuleSet) {
	end := s.Capacity()
	touched := min(s.table[touchedWord], end)
	for first := used.next(0, end, false); first < end; {
		next := used.next(first, end, true)
		s.space.release(object.Range{Offset: first, Length: next - first})
		if first < touched {
			s.lasting.scrubber.freed(object.Range{Offset: first, Length: min(next, touched) - first})
		}
		first = used.next(next, end, false)
	}
}

// highestShare returns the highest attachment that is open or mapped anywhere, or 0.
func (s *Segment) highestShare() (highest int64, err error) {
	for highest < math.MaxInt64 {
		lock := unix.Flock_t{Type: unix.F_WRLCK, Start: highest + 1} // up to the end
		err = unix.FcntlFlock(uintptr(s.payloadFD), unix.F_OFD_GETLK, &lock)
		switch {
		case err != nil || lock.Type == unix.F_UNLCK:
			return highest, err
		case lock.Len != 1:
			return 0, object.Errorf(object.FileLocked, "another program has locked the payload's file")
		}
		highest = lock.Start
	}
	return highest, nil
}

// EarlierClients reports whether a client of an earlier node may still have the segment mapped.
func (s *Segment) EarlierClients() bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: 1, Len: s.lasting.earlierShares}
	if lock.Len == 0 {
		return false
	}
	err := unix.FcntlFlock(uintptr(s.payloadFD), unix.F_OFD_GETLK, &lock)
	return err != nil || lock.Type != unix.F_UNLCK
}

// extendTable adds a vacant record at usedUnits, and reports whether there was room.
func (s *Segment) extendTable(class int) bool {
	end := s.usedUnits + 1<<class
	if !s.lasting.reserveTable(8 * unitWords * end) {
		return false
	}
	atomic.StoreUint64(&s.table[s.usedUnits*unitWords+stampWord], vacancy(class))
	atomic.StoreUint64(&s.table[usedUnitsWord], end)
	return true
}

// claimRuns readies runs for an object of the given size.
func (s *Segment) claimRuns(runs []object.Range, size uint64) {
	last := runs[len(runs)-1]
	if padding := object.Footprint(size) - size; padding > 0 && last.Offset < s.table[touchedWord] {
		tail := s.payload[last.End()-padding : last.End()]
		s.MapAhead(tail)
		clear(tail) // no writer will overwrite what an earlier object left there
	}
	for _, r := range runs {
		s.lasting.scrubber.taken(r)
		if r.End() > s.table[touchedWord] {
			s.table[touchedWord] = r.End()
		}
	}
}
