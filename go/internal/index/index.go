// Package index maps names to records, tens of millions of them, with no
// pointer per name for the garbage collector to follow.
package index

import (
	"encoding/binary"
	"unsafe"

	"mooncake_go/go/internal/slab"
)

const (
	// MaxTextBytes bounds the text of a name.
	MaxTextBytes = chunkBytes / 2
	// usualTextBytes is how much of a text is worth fetching.
	usualTextBytes = 256
)

// A Name is a text within a scope, and a well-mixed hash of both.
type Name struct {
	Hash  uint64
	Scope uint16
	Text  string
}

// A Table maps names to records of type T, which should hold no pointer. The
// zero Table is ready for use. It is not safe for concurrent use.
type Table[T any] struct {
	slots slots
	rows  slab.Pool[row[T]]
	texts arena
	bytes int // of the texts in use
}

type row[T any] struct {
	hash   uint64
	text   span // the scope, then the text; empty in a free row
	record T
}

// Find returns the ID of name, or slab.None.
func (t *Table[T]) Find(name Name) slab.ID {
	return t.slots.find(name.Hash, func(id slab.ID) bool {
		return t.scope(id) == name.Scope && string(t.Text(id)) == name.Text
	})
}

// FindFunc returns the ID that was added with hash and that matches, or slab.None.
func (t *Table[T]) FindFunc(hash uint64, matches func(slab.ID) bool) slab.ID {
	return t.slots.find(hash, matches)
}

// Add adds name, which must be absent, with a zero record.
func (t *Table[T]) Add(name Name) slab.ID {
	id := t.rows.New()
	r := t.rows.At(id)
	r.hash, r.text = name.Hash, t.texts.allocate(2+len(name.Text))
	t.bytes += int(r.text.length)
	text := t.texts.bytes(r.text)
	binary.LittleEndian.PutUint16(text, name.Scope)
	copy(text[2:], name.Text)
	t.slots.add(name.Hash, id)
	return id
}

// Expect says how many names the table is about to have, which spares it most of the steps of growing.
func (t *Table[T]) Expect(names int) { t.slots.expect(names) }

// UseSmallPages is slab.Memory.UseSmallPages.
func (t *Table[T]) UseSmallPages() {
	t.rows.UseSmallPages()
	t.texts.memory.UseSmallPages()
}

// Delete removes a name and its record. The ID will be used again.
func (t *Table[T]) Delete(id slab.ID) {
	r := t.rows.Existing(id)
	t.slots.remove(r.hash, id)
	t.bytes -= int(r.text.length)
	t.texts.release(r.text)
	t.rows.Free(id)
}

// At returns the record of id. It stays at that address until it is deleted.
func (t *Table[T]) At(id slab.ID) *T { return &t.rows.At(id).record }

// Existing is a faster At, for an ID that has been added or given to At.
func (t *Table[T]) Existing(id slab.ID) *T { return &t.rows.Existing(id).record }

// Has reports whether id, which may be any number, is in use.
func (t *Table[T]) Has(id slab.ID) bool {
	return id != slab.None && id <= t.rows.Last() && t.rows.Existing(id).text.length > 0
}

// Name returns a copy of id's name.
func (t *Table[T]) Name(id slab.ID) Name {
	return Name{t.rows.Existing(id).hash, t.scope(id), string(t.Text(id))}
}

func (t *Table[T]) scope(id slab.ID) uint16 {
	return binary.LittleEndian.Uint16(t.texts.bytes(t.rows.Existing(id).text))
}

// Text returns the text of id's name with no copy. It lasts until the name is deleted.
func (t *Table[T]) Text(id slab.ID) []byte { return t.texts.bytes(t.rows.Existing(id).text)[2:] }

// Len is the number of names.
func (t *Table[T]) Len() int { return t.rows.Len() }

// Bytes is about the memory that the names and their records take.
func (t *Table[T]) Bytes() int {
	return t.bytes + t.Len()*int(unsafe.Sizeof(row[T]{})+slotBytes+classBytes/2)
}

// Last is the highest ID ever used.
func (t *Table[T]) Last() slab.ID { return t.rows.Last() }

// Prefetch implements Prefetcher.
func (t *Table[T]) Prefetch(hashes []uint64) {
	var p slab.Prefetch
	likely := t.slots.prefetch(hashes, make([]slab.ID, 0, blockNames))
	for _, id := range likely {
		p.Add(unsafe.Pointer(t.rows.Existing(id)))
	}
	p.Start(unsafe.Sizeof(row[T]{}))

	var longest uintptr
	for _, id := range likely {
		text := t.texts.bytes(t.rows.Existing(id).text)
		p.Add(unsafe.Pointer(unsafe.SliceData(text)))
		longest = max(longest, uintptr(len(text)))
	}
	p.Start(min(longest, usualTextBytes))
}
