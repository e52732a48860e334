// Package slab holds millions of small records by number instead of by
// pointer. With a pointer-free record type the garbage collector has nothing
// to scan, and growth never copies, so neither causes a pause.
package slab

// An ID numbers a record. IDs are dense and start at 1.
type ID uint32

// None is the ID of no record.
const None ID = 0

const chunkRecords = 1 << 12

// An Array maps each ID to a record, zero until written. Stretches of IDs that
// are never asked for take no memory. The zero Array is ready for use.
type Array[T any] struct {
	chunks []*[chunkRecords]T
}

// At returns the record of id, which stays at that address for good.
func (a *Array[T]) At(id ID) *T {
	chunk := int(id / chunkRecords)
	if chunk >= len(a.chunks) || a.chunks[chunk] == nil {
		a.grow(chunk)
	}
	return &a.chunks[chunk][id%chunkRecords]
}

func (a *Array[T]) grow(chunk int) {
	for chunk >= len(a.chunks) {
		a.chunks = append(a.chunks, nil)
	}
	a.chunks[chunk] = new([chunkRecords]T)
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
	*p.free.At(p.freeCount) = id
	p.freeCount++
}

// Len is the number of records in use.
func (p *Pool[T]) Len() int { return int(p.last - p.freeCount) }

// Last is the highest ID ever handed out.
func (p *Pool[T]) Last() ID { return p.last }
