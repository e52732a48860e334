package transport

import (
	"sync"
	"sync/atomic"

	"mooncake_go/go/guest"
	"mooncake_go/go/object"
	"mooncake_go/go/pagefile"
)

// Files reads objects from one kind of file. A read of a hung disk or mount can't be
// cancelled, so its goroutine is left behind, barred from the caller's memory.
type Files struct {
	readers atomic.Int64
}

// maxFileReaders bounds the threads that hung reads can keep.
const maxFileReaders = 256

// Hung reports whether so many reads are under way that no more should start.
func (f *Files) Hung() bool { return f.readers.Load() >= maxFileReaders }

type fileBatch struct {
	reads []Read
	open  func(item int, r Read) (*pagefile.Reader, error)
	next  atomic.Int64

	mu        sync.RWMutex // shared for touching reads and their memory
	abandoned bool
}

// Read makes reads, some at a time, from the files that open gives. It closes those.
func (f *Files) Read(d guest.Deadline, reads []Read, workers int, open func(item int, r Read) (*pagefile.Reader, error)) {
	FailReads(reads, object.Timeout)
	b, done := &fileBatch{reads: reads, open: open}, make(chan struct{})
	var left atomic.Int64
	workers = min(len(reads), workers)
	left.Store(int64(workers))
	f.readers.Add(int64(workers))
	for range workers {
		guest.Go("reading files", func() {
			defer func() {
				if f.readers.Add(-1); left.Add(-1) == 0 {
					close(done)
				}
			}()
			b.work()
		})
	}
	_ = d.Wait(done) // what is unfinished keeps its Timeout
	b.mu.Lock()
	defer b.mu.Unlock()
	b.abandoned = true
}

// guarded runs fn unless the call has returned.
func (b *fileBatch) guarded(fn func()) error {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.abandoned {
		return object.Timeout
	}
	fn()
	return nil
}

func (b *fileBatch) work() {
	for i := int(b.next.Add(1) - 1); i < len(b.reads); i = int(b.next.Add(1) - 1) {
		var r Read
		if b.guarded(func() { r = b.reads[i] }) != nil {
			return
		}
		r.Err = guest.Contain("reading a file", func() error { return b.read(i, &r) })
		_ = b.guarded(func() { b.reads[i].Err, b.reads[i].Staged = r.Err, r.Staged })
	}
}

func (b *fileBatch) read(item int, r *Read) error {
	file, err := b.open(item, *r)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.ReadTo(r.Ranges, func(chunk []byte) error {
		r.Staged = max(r.Staged, uint64(len(chunk)))
		return b.guarded(func() { r.Into.Fill(chunk) })
	})
}
