package slab

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"mooncake_go/go/internal/guest"
)

const (
	hugePageBytes = 2 << 20
	// heapBytes of a Memory are on the Go heap, so that a small one takes little.
	heapBytes = 1 << 20
	// A page is committed once only leadBytes are left before it.
	leadBytes = 256 << 10
	// A mapping is address space: only what has been taken, and a page ahead, is
	// memory. But an rlimit counts all of it, so mappings grow with their table.
	minMappingBytes, maxMappingBytes = 4 << 20, 64 << 20
)

// Memory hands out chunks, and takes them back together once it is itself
// unreachable. The zero Memory is ready for use.
type Memory struct {
	bytes  int
	region *region // nil while it is small
	onHeap bool    // however large it grows
}

// UseSmallPages is for a table that grows in bursts, and whose reads are in order or prefetched. Committing
// a huge page can keep a VM's processor from every other thread for several milliseconds.
func (m *Memory) UseSmallPages() { m.onHeap = true }

// Take returns a zero T, which must hold no pointer.
func Take[T any](m *Memory) (chunk *T) {
	size := int(unsafe.Sizeof(*chunk))
	m.bytes += size
	if m.bytes > heapBytes && !m.onHeap {
		if m.region == nil {
			m.region = new(region)
		}
		chunk = (*T)(m.region.take(size))
	}
	if chunk == nil {
		chunk = new(T)
	}
	return chunk
}

// A region is the bulk of a large Memory, outside the Go heap and in huge
// pages where the host has them. Among gigabytes of small pages, finding the
// page of a record takes several times as long as fetching the record.
type region struct {
	free       []byte // what is left of the mapping in use
	next       []byte // the mapping after that, once its first page is due
	unprepared []byte // the end of the latest mapping
	mapped     int    // by all its mappings
}

// take returns size zeroed bytes, which last as long as r is reachable, or nil
// if no more can be mapped.
func (r *region) take(size int) unsafe.Pointer {
	if size > minMappingBytes {
		return nil
	}
	if r.next == nil && len(r.free) < size+max(size, leadBytes) {
		r.extend()
	}
	if len(r.free) < size {
		if r.next == nil {
			return nil
		}
		r.free, r.next = r.next, nil
	}
	first := unsafe.Pointer(&r.free[0])
	r.free = r.free[size:]
	for len(r.unprepared) > 0 && len(r.free)+len(r.next)-len(r.unprepared) < max(size, leadBytes) {
		r.prepare(r.unprepared[:hugePageBytes])
		r.unprepared = r.unprepared[hugePageBytes:]
	}
	return first
}

// extend makes the next mapping, from a huge page's boundary, if it can.
func (r *region) extend() {
	size := min(max(r.mapped/4&^(hugePageBytes-1), minMappingBytes), maxMappingBytes)
	mapping, err := unix.Mmap(-1, 0, size+hugePageBytes, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return
	}
	runtime.AddCleanup(r, func(mapping []byte) { _ = unix.Munmap(mapping) }, mapping)
	_ = unix.Madvise(mapping, unix.MADV_DONTFORK) // or each page would be copied at its next write
	_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE)
	padding := int(-uintptr(unsafe.Pointer(&mapping[0])) % hugePageBytes)
	mapping = mapping[padding:][:size]
	if unix.Mprotect(mapping, unix.PROT_READ|unix.PROT_WRITE) != nil {
		return
	}
	r.next, r.unprepared = mapping, mapping
	r.mapped += size
}

// prepare commits pages in the background, since their first user holds a lock.
func (r *region) prepare(pages []byte) {
	guest.Go("committing memory", func() {
		_ = unix.Madvise(pages, unix.MADV_POPULATE_WRITE) // before Linux 5.14, they fault in when used
		runtime.KeepAlive(r)
	})
}
