package shm

import (
	"unsafe"

	"mooncake_go/go/object"
)

// An ordinary store first reads the line that it overwrites. A streaming one
// doesn't, which spares a copy a third of its traffic to memory, but it leaves
// nothing in the cache.

const (
	// streamBytes is the least that a call moves for its target to be taken as
	// too large to stay in the cache anyway.
	streamBytes = 8 << 20
	lineBytes   = 64
	// strideBytes is how far ahead of a copy its source is fetched. The CPU's own
	// guess stops at each page, and can't know where the next piece lies.
	strideBytes = 8 << 10
)

func worthStreaming(callBytes uint64) bool { return canStream && callBytes >= streamBytes }

// wholeLines returns the bounds of the cache lines that lie whole in b.
func wholeLines(b []byte) (from, to int) {
	from = min(int(-uintptr(unsafe.Pointer(unsafe.SliceData(b)))%lineBytes), len(b))
	return from, from + (len(b)-from)/lineBytes*lineBytes
}

// streamOut is into.Fill(src), with streaming stores.
func streamOut(into *object.Cursor, src []byte) {
	for len(src) > 0 {
		dst := into.Next(uint64(len(src)))
		from, to := wholeLines(dst)
		copy(dst[:from], src)
		streamLines(dst[from:to], src[from:to])
		copy(dst[to:], src[to:])
		src = src[len(dst):]
	}
	streamFence()
}

// streamIn is source.Drain(dst), with streaming stores. It reads each byte
// once and stores it in witness too, so the two are equal whatever the caller
// does to its memory meanwhile.
func streamIn(source *object.Cursor, dst, witness []byte) {
	for len(dst) > 0 {
		src := source.Next(uint64(min(len(dst), strideBytes)))
		from, to := wholeLines(dst[:len(src)])
		copy(witness[:from], src)
		copy(dst[:from], witness)
		teeLines(dst[from:to], witness[from:to], src[from:to], source.Upcoming())
		copy(witness[to:], src[to:])
		copy(dst[to:len(src)], witness[to:])
		dst, witness = dst[len(src):], witness[len(src):]
	}
	streamFence()
}
