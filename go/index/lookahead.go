package index

import (
	"unsafe"

	"mooncake_go/go/slab"
)

const (
	// stride is how many names ahead of the next one each fetch is started.
	stride = 4
	// How much of a run of slots, and of a text, is worth fetching.
	usualProbes    = 4
	usualTextBytes = 256
)

// A Lookahead hides the memory's latency from a walk through a batch of names.
// Finding one waits four times in a row: for its shard, its slot, its row and
// its text. Here each of those is fetched while earlier names are dealt with.
// The table may change meanwhile.
//
//	strides before its turn:  4      3     2    1
//	a name has fetched its:   shard  slot  row  text
type Lookahead[T any] struct {
	table  *Table[T]
	hashes []uint64
	next   int             // negative while the first names' fetches are started
	ids    [stride]slab.ID // of the names whose rows are on their way
}

// Lookahead returns a Lookahead for a walk through hashes, in order.
func (t *Table[T]) Lookahead(hashes []uint64) Lookahead[T] {
	l := Lookahead[T]{table: t}
	if len(hashes) > 1 {
		l.hashes, l.next = hashes, -4*stride
		for l.next < 0 {
			l.Step()
		}
	}
	return l
}

// Step is called before each name. It returns the likely ID of one that is soon to come, or slab.None.
func (l *Lookahead[T]) Step() (coming slab.ID) {
	t, id := l.table, &l.ids[uint(l.next)%stride]
	if coming, *id = *id, slab.None; coming != slab.None {
		if text := t.rows.At(coming).text; text.length > 0 {
			slab.Prefetch(unsafe.Pointer(&t.texts.bytes(text)[0]), uintptr(min(text.length, usualTextBytes)))
		}
	}
	if hash, ok := l.ahead(2 * stride); ok {
		if *id = t.FindFunc(hash, func(slab.ID) bool { return true }); *id != slab.None {
			slab.Prefetch(unsafe.Pointer(t.rows.At(*id)), unsafe.Sizeof(row[T]{}))
		}
	}
	if hash, ok := l.ahead(3 * stride); ok {
		if s := t.shardOf(hash); s.count > 0 {
			slab.Prefetch(unsafe.Pointer(&s.slots[uint32(hash)&uint32(len(s.slots)-1)]), usualProbes*unsafe.Sizeof(slot{}))
		}
	}
	if hash, ok := l.ahead(4 * stride); ok {
		slab.Prefetch(unsafe.Pointer(t.shardOf(hash)), unsafe.Sizeof(shard{}))
	}
	l.next++
	return coming
}

func (l *Lookahead[T]) ahead(distance int) (hash uint64, ok bool) {
	if at := uint(l.next + distance); at < uint(len(l.hashes)) {
		return l.hashes[at], true
	}
	return 0, false
}
