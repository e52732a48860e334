package pagefile

import (
	"encoding/binary"
	"iter"
	"sync"
	"sync/atomic"

	"mooncake_go/go/object"
)

// windowPages is how many page sums are fetched together: those of 2 MiB.
const windowPages = PageBytes / sumBytes

// A Reader reads ranges of one object, and verifies every page that it touches.
// Reads may run concurrently, but not with Close. They fail with Corrupt if the
// file is damaged or short, and with FileRead if it can't be read.
type Reader struct {
	file      *File
	extent    Extent
	observer  Observer
	diskBytes atomic.Uint64
	closed    atomic.Bool
}

// An Observer hears from a Reader, on the goroutine that called it.
type Observer interface {
	// ReadFailed reports the file's errors, never the caller's.
	ReadFailed(err error)
	// Closed reports how many bytes the reader took from the disk.
	Closed(diskBytes uint64)
}

// NewReader returns a reader that owns file. The observer may be nil.
func NewReader(file *File, extent Extent, observer Observer) *Reader {
	return &Reader{file: file, extent: extent, observer: observer}
}

// Size is the object's size.
func (r *Reader) Size() uint64 { return r.extent.Size }

// DiskBytes is how much r has read from the disk, with checksums and alignment.
func (r *Reader) DiskBytes() uint64 { return r.diskBytes.Load() }

// Lend returns what another process needs to Borrow the object while r is open.
func (r *Reader) Lend() (fd int, offset uint64) { return r.file.fd, r.extent.Offset }

// Returned counts what a borrower has read as r's own.
func (r *Reader) Returned(diskBytes uint64) { r.diskBytes.Add(diskBytes) }

// Close closes the file. Further calls do nothing.
func (r *Reader) Close() error {
	if r.closed.Swap(true) {
		return nil
	}
	err := r.file.Close()
	if r.observer != nil {
		r.observer.Closed(r.DiskBytes())
	}
	return err
}

// Sums reads the checksums of the object's parts.
func (r *Reader) Sums() ([]uint64, error) {
	if r.closed.Load() {
		return nil, object.Closed
	}
	encoded, err := r.readCopy(r.extent.partSums(), r.extent.End())
	if err != nil {
		return nil, r.failed(err)
	}
	sums := make([]uint64, object.PartCount(r.extent.Size))
	end := len(sums) * sumBytes
	if binary.LittleEndian.Uint64(encoded[end:]) != r.extent.sum(partSumsPage, encoded[:end]) {
		return nil, r.failed(object.Errorf(object.Corrupt, "the part checksums of version %v are damaged", r.extent.Version))
	}
	for i := range sums {
		sums[i] = binary.LittleEndian.Uint64(encoded[i*sumBytes:])
	}
	return sums, nil
}

// ReadInto copies the ranges' bytes to the start of dst, one after another.
func (r *Reader) ReadInto(ranges []object.Range, dst object.Buffers) error {
	if err := r.check(ranges); err != nil {
		return err
	}
	if need, have := object.TotalLength(ranges), dst.Size(); need > have {
		return object.Errorf(object.ShortBuffer, "the ranges have %d bytes, and the buffers %d", need, have)
	}
	cursor := dst.Cursor()
	return r.ReadTo(ranges, func(chunk []byte) error {
		cursor.Fill(chunk)
		return nil
	})
}

// ReadTo passes the ranges' bytes to consume, verified and in order, while it
// reads ahead. A chunk lies within one range, and is valid until consume returns.
func (r *Reader) ReadTo(ranges []object.Range, consume func(chunk []byte) error) error {
	if err := r.check(ranges); err != nil {
		return err
	}
	var ahead []*span
	defer func() {
		for _, s := range ahead {
			<-s.fetched //nolint:errcheck // only its buffer is wanted
			putBuffer(s.buffer)
		}
	}()
	deliver := func() error {
		s := ahead[0]
		ahead = ahead[1:]
		err := <-s.fetched
		defer putBuffer(s.buffer)
		if err != nil {
			return r.failed(err)
		}
		for _, piece := range s.pieces {
			if err := consume(s.data[piece.Offset-s.first*PageBytes:][:piece.Length]); err != nil {
				return err
			}
		}
		return nil
	}
	for s := range r.spans(ranges) {
		if len(ahead) == ioDepth {
			if err := deliver(); err != nil {
				return err
			}
		}
		s.fetched = Start("page reader", func() error { return r.fetch(s) })
		ahead = append(ahead, s)
	}
	for len(ahead) > 0 {
		if err := deliver(); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) check(ranges []object.Range) error {
	if r.closed.Load() {
		return object.Closed
	}
	for i, each := range ranges {
		if !each.Within(r.extent.Size) {
			return object.Errorf(object.Invalid, "range %d lies outside the object's %d bytes", i, r.extent.Size)
		}
	}
	return nil
}

func (r *Reader) failed(err error) error {
	if r.observer != nil {
		r.observer.ReadFailed(err)
	}
	return err
}

// A span is one read from the disk: adjacent pages, within one window.
type span struct {
	first, end uint64 // page numbers
	pieces     []object.Range
	windowSums func() ([]byte, error)
	fetched    <-chan error

	buffer, data []byte // set by fetch
}

// spans cuts ranges into reads, joining successive ones whose pages touch.
func (r *Reader) spans(ranges []object.Range) iter.Seq[*span] {
	return func(yield func(*span) bool) {
		windows := map[uint64]func() ([]byte, error){}
		var s *span
		var limit uint64 // the offset at which s is full
		for _, each := range ranges {
			for at := each.Offset; at < each.End(); {
				page := at / PageBytes
				if s == nil || page < s.first || page > s.end || at >= limit {
					if s != nil && !yield(s) {
						return
					}
					window := page / windowPages
					if windows[window] == nil {
						windows[window] = sync.OnceValues(func() ([]byte, error) { return r.readWindow(window) })
					}
					s = &span{first: page, windowSums: windows[window]}
					limit = min(page*PageBytes+chunkBytes, (window+1)*windowPages*PageBytes)
				}
				end := min(each.End(), limit)
				s.pieces = append(s.pieces, object.Range{Offset: at, Length: end - at})
				s.end = max(s.end, RoundUp(end)/PageBytes)
				at = end
			}
		}
		if s != nil {
			yield(s)
		}
	}
}

// fetch reads and verifies s.
func (r *Reader) fetch(s *span) (err error) {
	if s.buffer, err = getBuffer(); err != nil {
		return object.Errorf(object.FileRead, "%w", err)
	}
	e := r.extent
	start, end := e.Offset+s.first*PageBytes, e.Offset+min(s.end*PageBytes, e.Size)
	var sums []byte
	if s.end == e.pages() && s.end <= windowPages {
		// The sums are few and follow the last page, so one read gets both.
		if s.data, err = r.read(s.buffer, start, e.partSums()); err != nil {
			return err
		}
		s.data, sums = s.data[:end-start], s.data[end-start:]
	} else {
		if s.data, err = r.read(s.buffer, start, end); err != nil {
			return err
		}
		if sums, err = s.windowSums(); err != nil {
			return err
		}
	}
	for page, rest := s.first, s.data; len(rest) > 0; page++ {
		n := min(PageBytes, len(rest))
		if e.sum(page, rest[:n]) != binary.LittleEndian.Uint64(sums[page%windowPages*sumBytes:]) {
			return object.Errorf(object.Corrupt, "page %d of version %v doesn't match its checksum", page, e.Version)
		}
		rest = rest[n:]
	}
	return nil
}

func (r *Reader) readWindow(window uint64) ([]byte, error) {
	start := r.extent.pageSums() + window*windowPages*sumBytes
	return r.readCopy(start, min(start+windowPages*sumBytes, r.extent.partSums()))
}

// readCopy reads checksums onto the heap.
func (r *Reader) readCopy(start, end uint64) ([]byte, error) {
	buffer, err := getBuffer()
	if err != nil {
		return nil, object.Errorf(object.FileRead, "%w", err)
	}
	defer putBuffer(buffer)
	all := make([]byte, 0, end-start)
	for ; start < end; start += chunkBytes {
		data, err := r.read(buffer, start, min(start+chunkBytes, end))
		if err != nil {
			return nil, err
		}
		all = append(all, data...)
	}
	return all, nil
}

func (r *Reader) read(buffer []byte, start, end uint64) ([]byte, error) {
	data, moved, err := r.file.read(buffer, start, end)
	r.diskBytes.Add(uint64(moved))
	return data, err
}
