package node

import (
	"sync"
	"time"

	"mooncake_go/go/guest"
	"mooncake_go/go/index"
	"mooncake_go/go/object"
	"mooncake_go/go/segment"
	"mooncake_go/go/slab"
	"mooncake_go/go/wire"
)

const (
	// roomPatience is how long a write waits for room. The master counts room
	// as free once it has ordered the eviction, which may still be on its way.
	roomPatience = 2 * time.Second
	// objectsPerHold bounds a walk's hold on the lock.
	objectsPerHold = 1024
)

// memory is the objects in a segment. A write is opened, sealed by its writer,
// and then confirmed or dropped by the master.
type memory struct {
	segment *segment.Segment

	mu      sync.Mutex
	writes  map[object.Version]write
	objects residents
	// No write older than this will be confirmed.
	oldestWrite object.Version
	reapedAt    time.Time
	stranded    uint64        // footprints of the dropped writes
	freed       chan struct{} // nil while no write waits for room
	closed      bool
}

type write struct {
	stamp   object.Stamp // 0 until it has room
	writers int          // that may be touching its memory
	sealed  bool
	dropped bool // but its writers have not stopped
}

func newMemory(config *Config) (m *memory, err error) {
	m = &memory{writes: map[object.Version]write{}}
	m.segment, err = newSegment(config)
	return m, err
}

func (m *memory) open(d guest.Deadline, objects []wire.WriteObject) wire.Stamps {
	opened := wire.Stamps{Stamps: make([]object.Stamp, len(objects)), Codes: make([]object.Code, len(objects))}
	if patience := time.Now().Add(roomPatience); d.At.IsZero() || patience.Before(d.At) {
		d.At = patience
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, o := range objects {
		if i%index.WarmBatch == 0 {
			m.objects.warm(objects[i:])
		}
		if o.Version.Before(m.oldestWrite) || !m.begin(o.Version) {
			opened.Codes[i] = object.Stale
			continue
		}
		opened.Stamps[i], opened.Codes[i] = m.allocate(d, o.Version, o.Size)
	}
	return opened
}

// begin records a write, unless its version is here already.
func (m *memory) begin(version object.Version) bool {
	if _, writing := m.writes[version]; writing || m.objects.find(version) != slab.None {
		return false
	}
	m.writes[version] = write{writers: 1}
	return true
}

// allocate finds room for a write that has begun, or ends it. It may unlock.
func (m *memory) allocate(d guest.Deadline, version object.Version, size uint64) (object.Stamp, object.Code) {
	code := object.Stale
	for !m.closed && !m.writes[version].dropped {
		if stamp, ok := m.segment.Allocate(size); ok {
			m.writes[version] = write{stamp: stamp, writers: 1}
			return stamp, object.OK
		}
		if size > m.segment.Capacity() || d.Err() != nil {
			code = object.NoSpace
			break
		}
		if m.freed == nil {
			m.freed = make(chan struct{})
		}
		freed := m.freed
		m.mu.Unlock()
		_ = d.Wait(freed) // the next turn tries once more, and sees the deadline
		m.mu.Lock()
	}
	delete(m.writes, version)
	return 0, code
}

func (m *memory) seal(objects []wire.WriteObject, opened *wire.Stamps, sums []uint64) {
	abandoned := len(sums) == 0
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, o := range objects {
		var own []uint64
		if !abandoned {
			own, sums = sums[:object.PartCount(o.Size)], sums[object.PartCount(o.Size):]
		}
		if opened.Stamps[i] != 0 && !m.finish(o.Version, own) {
			opened.Stamps[i], opened.Codes[i] = 0, object.Stale
		}
	}
}

// finish counts a writer out, and seals its write. It drops the write instead
// if there are no checksums, or someone else is still writing.
func (m *memory) finish(version object.Version, sums []uint64) bool {
	w := m.writes[version]
	if w.dropped || w.writers > 1 || len(sums) == 0 {
		m.dropWrite(version)
		m.release(version)
		return false
	}
	allocation, _ := m.segment.Find(w.stamp, m.segment.Size(w.stamp))
	copy(allocation.Sums, sums)
	m.writes[version] = write{stamp: w.stamp, sealed: true}
	return true
}

// release counts a writer out. The last of a dropped write frees it.
func (m *memory) release(version object.Version) {
	w := m.writes[version]
	if w.writers--; w.writers > 0 || !w.dropped {
		m.writes[version] = w
		return
	}
	m.stranded -= object.Footprint(m.segment.Size(w.stamp))
	delete(m.writes, version)
	m.free(w.stamp)
}

func (m *memory) rest(version object.Version) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.release(version)
}

func (m *memory) resume(version object.Version, size uint64) (segment.Allocation, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := m.writes[version]
	allocation, ok := m.segment.Find(w.stamp, size)
	if ok = ok && !w.sealed && !w.dropped; ok {
		w.writers++
		m.writes[version] = w
	}
	return allocation, ok
}

func (m *memory) free(stamp object.Stamp) {
	m.segment.Free(stamp)
	m.wakeWriters()
}

func (m *memory) wakeWriters() {
	if m.freed != nil {
		close(m.freed)
		m.freed = nil
	}
}

// confirm makes an object of a sealed write, and reports whether there was one.
func (m *memory) confirm(version object.Version, meta string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.keep(version, meta)
}

func (m *memory) keep(version object.Version, meta string) bool {
	w := m.writes[version]
	if !w.sealed || m.closed || len(meta) > index.MaxTextBytes {
		m.dropWrite(version)
		return false
	}
	delete(m.writes, version)
	m.objects.add(version, w.stamp, meta)
	return true
}

// drop erases a version's stamp, and frees its memory as soon as nobody can write it.
func (m *memory) drop(version object.Version) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if id := m.objects.find(version); id != slab.None {
		m.erase(id)
	} else {
		m.dropWrite(version)
	}
}

func (m *memory) erase(id slab.ID) {
	m.free(m.objects.At(id).stamp)
	m.objects.Delete(id)
}

func (m *memory) dropWrite(version object.Version) {
	switch w, ok := m.writes[version]; {
	case !ok || w.dropped:
	case w.writers == 0:
		delete(m.writes, version)
		m.free(w.stamp)
	default:
		w.dropped = true
		m.writes[version] = w
		if w.stamp != 0 {
			m.stranded += object.Footprint(m.segment.Size(w.stamp))
		}
	}
}

// dropWrites drops every write. No master will confirm what another granted.
func (m *memory) dropWrites() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for version := range m.writes {
		m.dropWrite(version)
	}
}

// reap drops the writes that arrived after the master had given up on them.
func (m *memory) reap(oldestWrite object.Version) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.oldestWrite = oldestWrite; time.Since(m.reapedAt) < wire.Heartbeat/2 {
		return
	}
	m.reapedAt = time.Now()
	for version, w := range m.writes {
		if w.writers == 0 && version.Before(oldestWrite) {
			m.dropWrite(version)
		}
	}
}

// walk calls visit, under the lock, for each object that is there throughout.
// Between batches it unlocks and calls pause, whose error ends the walk.
func (m *memory) walk(visit func(slab.ID), pause func() error) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id := slab.ID(1); id <= m.objects.Last(); id++ {
		if m.objects.Has(id) {
			visit(id)
		}
		if id%objectsPerHold == 0 {
			m.mu.Unlock()
			err = pause()
			if m.mu.Lock(); err != nil {
				break
			}
		}
	}
	return err
}

// clear erases every object.
func (m *memory) clear() {
	_ = m.walk(m.erase, func() error { return nil })
}

// close erases every object, and refuses new ones.
func (m *memory) close() {
	m.mu.Lock()
	m.closed = true
	m.wakeWriters()
	m.mu.Unlock()
	m.dropWrites()
	m.clear()
}

func (m *memory) strandedBytes() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stranded
}
