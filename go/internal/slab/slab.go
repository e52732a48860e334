// Package slab holds millions of small records by number instead of by
// pointer. The garbage collector never sees them, and growth never copies, so
// neither causes a pause. A record must therefore hold no pointer.
package slab

import "unsafe"

// An ID numbers a record. IDs are dense and start at 1.
type ID uint32

// None is the ID of no record.
const None ID = 0

const chunkRecords = 1 << 12

// An Array maps each ID to a record, zero until written. Stretches of IDs that
// are never asked for take no memory. The zero Array is ready for use.
type Array[T any] struct {
	chunks []*[chunkRecords]T
	memory Memory
}

// At returns the record of id, which stays at that address while a is reachable.
func (a *Array[T]) At(id ID) *T {
	chunk := int(id / chunkRecords)
	if chunk >= len(a.chunks) || a.chunks[chunk] == nil {
		a.grow(chunk)
	}
	return a.Existing(id)
}

// Existing is At for an ID that At has been given before. It is short enough to be inlined.
func (a *Array[T]) Existing(id ID) *T {
	// Indexing would check the chunk for nil by loading its start: a cache miss of its own.
	return (*T)(unsafe.Add(unsafe.Pointer(a.chunks[id/chunkRecords]), uintptr(id%chunkRecords)*unsafe.Sizeof(*new(T))))
}

// UseSmallPages is Memory.UseSmallPages.
func (a *Array[T]) UseSmallPages() { a.memory.UseSmallPages() }

func (a *Array[T]) grow(chunk int) {
	for chunk >= len(a.chunks) {
		a.chunks = append(a.chunks, nil)
	}
	a.chunks[chunk] = Take[[chunkRecords]T](&a.memory)
}

// A Pool is an Array that hands out its own IDs, and reuses freed ones.
type Pool[T any] struct {
	Array[T]
	last      ID
	free      Array[ID] // a stack
	freeCount ID
}

// New returns the ID of a zero record.
func (p *Pool[T]) New() ID {
	if p.freeCount > 0 {
		p.freeCount--
		return *p.free.At(p.freeCount)
	}
	p.last++
	return p.last
}

// Free zeroes the record of id and takes the ID back.
func (p *Pool[T]) Free(id ID) {
	var zero T
	*p.At(id) = zero
	p.free.UseSmallPages()
	*p.free.At(p.freeCount) = id
	p.freeCount++
}

// Len is the number of records in use.
func (p *Pool[T]) Len() int { return int(p.last - p.freeCount) }

// Last is the highest ID ever handed out.
func (p *Pool[T]) Last() ID { return p.last }
