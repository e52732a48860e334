package transfer

import (
	"os"
	"sync"
	"sync/atomic"

	"mooncake_go/go/guest"
	"mooncake_go/go/object"
	"mooncake_go/go/sharedfs"
	"mooncake_go/go/transport"
)

const (
	filesPerCall = 8
	// maxFileReaders bounds the threads that a hung mount can keep.
	maxFileReaders = 256
)

var fileReaders atomic.Int64

// A fileBatch is reads from the shared filesystem. A read of a hung mount
// can't be cancelled, so its goroutine is left behind, barred from the
// caller's memory.
type fileBatch struct {
	dir   string
	reads []transport.Read
	next  atomic.Int64

	mu        sync.RWMutex // shared for touching reads and their memory
	abandoned bool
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

func readFiles(d guest.Deadline, dir string, reads []transport.Read) {
	if fileReaders.Load() >= maxFileReaders {
		transport.FailReads(reads, object.Errorf(object.Timeout, "the shared filesystem at %s does not answer", dir))
		return
	}
	transport.FailReads(reads, object.Timeout)
	b, done := &fileBatch{dir: dir, reads: reads}, make(chan struct{})
	var left atomic.Int64
	workers := min(len(reads), filesPerCall)
	left.Store(int64(workers))
	fileReaders.Add(int64(workers))
	for range workers {
		guest.Go("reading shared files", func() {
			defer func() {
				if fileReaders.Add(-1); left.Add(-1) == 0 {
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

func (b *fileBatch) work() {
	for i := b.next.Add(1) - 1; i < int64(len(b.reads)); i = b.next.Add(1) - 1 {
		var r transport.Read
		if b.guarded(func() { r = b.reads[i] }) != nil {
			return
		}
		r.Err = guest.Contain("reading a shared file", func() error { return b.read(&r) })
		_ = b.guarded(func() { b.reads[i].Err, b.reads[i].Staged = r.Err, r.Staged })
	}
}

func (b *fileBatch) read(r *transport.Read) error {
	file, err := sharedfs.Open(b.dir, r.Version, r.Size)
	if err != nil {
		if _, missing := os.Stat(b.dir); missing != nil { // our fault, and not the file's
			return object.Errorf(object.Unreachable, "the shared filesystem isn't mounted here: %w", missing)
		}
		return err
	}
	defer file.Close()
	return file.ReadTo(r.Ranges, func(chunk []byte) error {
		r.Staged = max(r.Staged, uint64(len(chunk)))
		return b.guarded(func() { r.Into.Fill(chunk) })
	})
}
