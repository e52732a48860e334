package segment

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"mooncake_go/go/object"
)

// mapFile maps the whole of a file.
func mapFile(fd, protection int) ([]byte, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, err
	}
	memory, err := unix.Mmap(fd, 0, int(stat.Size), protection, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("can't map %d bytes: %w", stat.Size, err)
	}
	if err := unix.Madvise(memory, unix.MADV_DONTFORK); err != nil {
		return nil, errors.Join(err, unix.Munmap(memory))
	}
	_ = unix.Madvise(memory, unix.MADV_DONTDUMP) // a cache has no place in a core file
	return memory, nil
}

func mapView(tableFD, payloadFD, tableProtection int) (*View, error) {
	table, err := mapFile(tableFD, tableProtection)
	if err != nil {
		return nil, err
	}
	payload, err := mapFile(payloadFD, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(table))
	}
	_ = unix.Madvise(payload, unix.MADV_HUGEPAGE) // heeded where the host allows it for shared memory
	units := len(table) / (8 * unitWords)
	return &View{
		table:   unsafe.Slice((*uint64)(unsafe.Pointer(&table[0])), units*unitWords),
		payload: payload,
		pages:   make(pageMap, len(payload)/stretchBytes/64+1),
	}, nil
}

// Attach maps the files of Segment.Share. The caller may then close them.
func Attach(tableFD, payloadFD int) (*View, error) {
	v, err := mapView(tableFD, payloadFD, unix.PROT_READ)
	if err != nil {
		return nil, err
	}
	if len(v.table) == 0 || v.table[0] != tableMagic {
		v.Close()
		return nil, object.Errorf(object.BadVersion, "the segment has a layout that this release can't read")
	}
	return v, nil
}

// Close unmaps the view. Nothing may be using it.
func (v *View) Close() {
	_ = unix.Munmap(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(v.table))), 8*len(v.table)))
	_ = unix.Munmap(v.payload)
}

const (
	stretchBytes  = 2 << 20
	mapAheadBytes = 32 << 10 // smaller pieces don't repay mapping a stretch
)

// A pageMap has a bit for each stretch of payload that is in this process's
// page tables. One system call for a stretch saves 512 page faults.
type pageMap []atomic.Uint64

func (m pageMap) mapAhead(payload []byte, piece object.Range) {
	if piece.Length < mapAheadBytes {
		return
	}
	for stretch := piece.Offset / stretchBytes; stretch*stretchBytes < piece.End(); stretch++ {
		word, bit := &m[stretch/64], uint64(1)<<(stretch%64)
		if word.Load()&bit == 0 && word.Or(bit)&bit == 0 {
			memory := payload[stretch*stretchBytes:]
			// Before Linux 5.14 this fails, and the pages fault in one by one.
			_ = unix.Madvise(memory[:min(len(memory), stretchBytes)], unix.MADV_POPULATE_READ)
		}
	}
}
