package memfiles

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"github.com/zeebo/xxh3"

	"mooncake_go/go/internal/slab"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/storage/segment"
)

const (
	unitBytes       = 32 // an entry takes a whole number of these
	maxEntriesBytes = unitBytes << 31
	maxEntryUnits   = 1 << 16

	sumOffset    = 8
	lengthOffset = 16
	metaOffset   = 20
)

// An entry names the object in one allocation:
//
//	stamp | checksum | length of the Meta | Meta
//
// While it is vacant it has its size in place of the stamp, and zeros after that.
type entry []byte

func unitsFor(metaBytes uint64) uint64 { return (metaOffset + metaBytes + unitBytes - 1) / unitBytes }

// first is the entry's first word. The store there is what adds or removes it.
func (e entry) first() *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&e[0])) }

func (e entry) sum() uint64       { return binary.LittleEndian.Uint64(e[sumOffset:]) }
func (e entry) setSum(sum uint64) { binary.LittleEndian.PutUint64(e[sumOffset:], sum) }
func (e entry) metaBytes() uint64 { return uint64(binary.LittleEndian.Uint32(e[lengthOffset:])) }
func (e entry) meta() string      { return unsafe.String(&e[metaOffset], e.metaBytes()) }

// vacate leaves no trace of the entry's key. No stamp has a low half of 0.
func (e entry) vacate() {
	e.first().Store(uint64(len(e)/unitBytes) << 32)
	clear(e[sumOffset:])
}

// entrySum ties a Meta to the bytes that its allocation holds, so that files from two directories don't match.
func entrySum(allocation segment.Allocation, meta string) uint64 {
	sums := unsafe.Slice((*byte)(unsafe.Pointer(&allocation.Sums[0])), 8*len(allocation.Sums))
	return xxh3.HashStringSeed(meta, xxh3.Hash(sums)^uint64(allocation.Stamp()))
}

// entries lie end to end. One keeps its size for good, and is reused for a Meta of about the same length.
type entries struct {
	file     *file
	memory   []byte
	savedEnd *atomic.Uint64 // end, in the file
	end      uint64

	vacant  [][]uint32         // by size in units: where each starts, in units
	byStamp slab.Array[uint32] // by the stamp's record in the table: 1 more than where its entry starts, or 0
}

func (x *entries) placeOf(stamp object.Stamp) *uint32 { return x.byStamp.At(slab.ID(uint32(stamp))) }

func (x *entries) has(stamp object.Stamp) bool { return *x.placeOf(stamp) != 0 }

func (x *entries) at(start uint32, units uint64) entry {
	return x.memory[uint64(start)*unitBytes:][:units*unitBytes]
}

func (x *entries) startOf(e entry) uint32 { return uint32((cap(x.memory) - cap(e)) / unitBytes) }

// add reports false if the file is full.
func (x *entries) add(stamp object.Stamp, meta string, sum uint64) bool {
	e := x.take(unitsFor(uint64(len(meta))))
	if e == nil {
		return false
	}
	e.setSum(sum)
	binary.LittleEndian.PutUint32(e[lengthOffset:], uint32(len(meta)))
	copy(e[metaOffset:], meta)
	e.first().Store(uint64(stamp))
	*x.placeOf(stamp) = x.startOf(e) + 1
	return true
}

// take returns a vacant entry, or nil.
func (x *entries) take(units uint64) entry {
	if units < uint64(len(x.vacant)) && len(x.vacant[units]) > 0 {
		starts := x.vacant[units]
		x.vacant[units] = starts[:len(starts)-1]
		return x.at(starts[len(starts)-1], units)
	}
	end := x.end + units*unitBytes
	if !x.file.reserve(entriesOffset + end) {
		return nil
	}
	e := entry(x.memory[x.end:end])
	e.vacate()
	x.savedEnd.Store(end)
	x.end = end
	return e
}

// of returns a stamp's entry, or nil.
func (x *entries) of(stamp object.Stamp) entry {
	if !x.has(stamp) {
		return nil
	}
	return x.inUseAt(*x.placeOf(stamp) - 1)
}

func (x *entries) inUseAt(start uint32) entry {
	return x.at(start, unitsFor(x.at(start, 1).metaBytes()))
}

// remove vacates a stamp's entry, if it has one.
func (x *entries) remove(stamp object.Stamp) {
	if e := x.of(stamp); e != nil {
		x.release(e)
		*x.placeOf(stamp) = 0
	}
}

func (x *entries) release(e entry) {
	e.vacate()
	units := len(e) / unitBytes
	for units >= len(x.vacant) {
		x.vacant = append(x.vacant, nil)
	}
	x.vacant[units] = append(x.vacant[units], x.startOf(e))
}

// read appends the entries in use to objects. Each must then be passed to adopt.
func (x *entries) read(objects []found) ([]found, error) {
	end := x.savedEnd.Load()
	if end%unitBytes != 0 || end > uint64(len(x.memory)) || !x.file.reserve(entriesOffset+end) {
		return nil, unusablef("the length of the entries in %s is damaged", x.file.name)
	}
	for x.end < end {
		e := entry(x.memory[x.end:end])
		stamp := e.first().Load()
		vacant, units := uint32(stamp) == 0, stamp>>32
		if !vacant {
			units = unitsFor(e.metaBytes())
		}
		if units == 0 || units > maxEntryUnits || units*unitBytes > uint64(len(e)) {
			return nil, unusablef("the entry at byte %d of %s is damaged", entriesOffset+x.end, x.file.name)
		}
		e = e[:units*unitBytes]
		if vacant {
			x.release(e)
		} else {
			objects = append(objects, found{Object: Object{Stamp: object.Stamp(stamp)}, start: x.startOf(e)})
		}
		x.end += uint64(len(e))
	}
	return objects, nil
}

// adopt keeps the entry of an object that is sound, and reports whether it has.
func (x *entries) adopt(o found) bool {
	if o.damaged || x.has(o.Stamp) {
		x.release(x.inUseAt(o.start))
		return false
	}
	*x.placeOf(o.Stamp) = o.start + 1
	return true
}
