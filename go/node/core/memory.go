package core

import (
	"slices"
	"strings"
	"unsafe"

	"mooncake_go/go/internal/index"
	"mooncake_go/go/internal/slab"
	"mooncake_go/go/protocol/object"
)

// objectsPerStep bounds the part of a walk through memory that one call does.
const objectsPerStep = 1024

// memory is what a segment holds. A write is opened, sealed by its writer, and
// then confirmed by the master, which makes it an object. Either can be dropped.
type memory struct {
	segment Segment
	catalog Catalog // may be nil
	writes  writeTable
	objects objectTable

	// unfinished are an earlier node's writes, which its clients may still touch.
	unfinished []object.Stamp
	// discardDue says that the next inventory erases the objects instead of listing them.
	discardDue bool

	oldestWrite object.Version // the master will confirm no write older than this
	stranded    uint64         // bytes of the writes that are dropped or unfinished, and may still have writers
	freed       bool           // since effects were last taken
	closed      bool
	erasedUpTo  slab.ID // how far close has got
}

type write struct {
	version object.Version
	stamp   object.Stamp // 0 while a fetch waits for its turn
	writers int          // that may be touching its memory
	// resumable is set once its first writer has left, which may have had to clear its memory.
	resumable bool
	sealed    bool
	dropped   bool // its memory is freed when the last writer stops
}

// An Object is an object in memory, as a job needs to know it. Its memory may be
// freed at any moment, which the job can tell by the stamp.
type Object struct {
	Version object.Version
	Stamp   object.Stamp
	Size    uint64
	Meta    string // an object.Meta's encoding
}

func (m *memory) find(version object.Version) (Object, bool) {
	id := m.objects.find(version)
	if id == slab.None || m.closed { // a job may end after the segment has been unmapped
		return Object{}, false
	}
	stamp := m.objects.At(id).stamp
	return Object{Version: version, Stamp: stamp, Size: m.segment.Size(stamp), Meta: strings.Clone(m.metaOf(id))}, true
}

// metaOf returns an object's meta in place. It lasts until the object is erased.
func (m *memory) metaOf(id slab.ID) string {
	if text := m.objects.Text(id); len(text) > 0 || m.catalog == nil {
		return unsafe.String(unsafe.SliceData(text), len(text))
	}
	return m.catalog.Meta(m.objects.At(id).stamp)
}

// accepts reports whether a write of version may begin.
func (m *memory) accepts(version object.Version) bool {
	return !m.closed && m.writes.hasPlaceFor(version) && m.objects.find(version) == slab.None
}

func (m *memory) begin(version object.Version, stamp object.Stamp) *write {
	w := &write{version: version, stamp: stamp, writers: 1}
	m.writes.add(w)
	return w
}

// finish counts a writer out, and reports whether that sealed its write. It drops
// the write instead if the bytes aren't complete, or someone else is still writing.
func (m *memory) finish(w *write, complete bool) bool {
	if !complete || w.dropped || w.writers > 1 {
		m.dropWrite(w)
		m.release(w)
		return false
	}
	w.writers, w.sealed = 0, true
	return true
}

// release counts a writer out. The last writer of a dropped write frees it.
func (m *memory) release(w *write) {
	w.writers--
	if w.writers > 0 || !w.dropped {
		return
	}
	m.writes.remove(w)
	if w.stamp != 0 {
		m.stranded -= object.Footprint(m.segment.Size(w.stamp))
		m.free(w.stamp)
	}
}

// confirm makes an object of a sealed write, and reports whether there was one.
func (m *memory) confirm(version object.Version, meta string) bool {
	w := m.writes.find(version)
	if w == nil || !w.sealed || m.closed || meta == "" || len(meta) > index.MaxTextBytes {
		m.dropWrite(w)
		return false
	}
	m.writes.remove(w)
	if m.catalog != nil && m.catalog.Add(w.stamp, meta) {
		meta = ""
	}
	m.objects.add(version, w.stamp, meta)
	return true
}

// writing reports whether any write is under way that has not been dropped.
func (m *memory) writing() bool {
	for _, w := range m.writes {
		if !w.dropped {
			return true
		}
	}
	return false
}

// drop erases a version's object or write.
func (m *memory) drop(version object.Version) {
	if id := m.objects.find(version); id != slab.None {
		m.erase(id)
	} else {
		m.dropWrite(m.writes.find(version))
	}
}

func (m *memory) erase(id slab.ID) {
	m.free(m.objects.At(id).stamp)
	m.objects.Delete(id)
}

func (m *memory) free(stamp object.Stamp) {
	m.segment.Free(stamp)
	m.freed = true
}

// dropWrite frees a write's memory as soon as nobody can write to it. w may be nil.
func (m *memory) dropWrite(w *write) {
	switch {
	case w == nil || w.dropped:
	case w.writers == 0:
		m.writes.remove(w)
		m.free(w.stamp)
	default:
		w.dropped = true
		if w.stamp != 0 {
			m.stranded += object.Footprint(m.segment.Size(w.stamp))
		}
	}
}

// dropWrites goes in order of version, so that what is allocated next doesn't
// depend on the order of a map.
func (m *memory) dropWrites(doomed func(*write) bool) {
	var writes []*write
	for _, w := range m.writes {
		if doomed(w) {
			writes = append(writes, w)
		}
	}
	slices.SortFunc(writes, func(a, b *write) int { return a.version.Compare(b.version) })
	for _, w := range writes {
		m.dropWrite(w)
	}
}

func (m *memory) dropAllWrites() { m.dropWrites(func(*write) bool { return true }) }

// reap drops the writes that arrived after the master had given up on them.
func (m *memory) reap() {
	m.dropWrites(func(w *write) bool { return w.writers == 0 && w.version.Before(m.oldestWrite) })
}

// walk visits the next objects after *cursor, moves it on, and reports whether it
// has reached the end. A whole walk visits each object that is there throughout.
func (m *memory) walk(cursor *slab.ID, visit func(slab.ID)) (done bool) {
	for end := min(*cursor+objectsPerStep, m.objects.Last()); *cursor < end; {
		*cursor++
		if m.objects.Has(*cursor) {
			visit(*cursor)
		}
	}
	return *cursor == m.objects.Last()
}

// close refuses new objects, erases some, and reports whether all are gone that are to go.
func (m *memory) close() (done bool) {
	if !m.closed {
		m.closed = true
		m.freed = true // so that writers who wait for room learn of it
		m.dropAllWrites()
	}
	return m.catalog != nil || m.walk(&m.erasedUpTo, m.erase)
}
