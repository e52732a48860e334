// Package memfiles keeps a node's memory in files of a tmpfs or a hugetlbfs, where
// the next node to start finds it. Beside the segment's payload and table there is
// a catalog, which says what object each allocation is.
//
// All three are mapped, and changed in place. Nothing is synced or replayed: the
// files are memory, so every store of a killed process is in them, and stores come
// in an order that makes sense wherever it is cut off. docs/formats.md has the formats.
package memfiles

import (
	"errors"
	"fmt"
	"log/slog"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
	"mooncake_go/go/storage/segment"
)

// Memory is a segment in a directory, with its catalog. Allocate, Free, Add,
// Meta, Witness and SetSynced must not run at the same time.
type Memory struct {
	*segment.Segment
	dir     *directory
	catalog *catalog
}

// Contents are what an earlier node left.
type Contents struct {
	objects []found
	// Unfinished are the allocations that never became objects. Clients may still be writing to them.
	Unfinished []object.Stamp
	// Synced is the version up to which the objects have been through every removal.
	Synced object.Version
	// Removals are those that the node had witnessed, and Forgotten is as in wire.Join.
	Removals  []wire.RemovalRecord
	Forgotten object.Version
}

// An Object is one that an earlier node left.
type Object struct {
	Version object.Version
	Stamp   object.Stamp
}

// Len is the number of objects.
func (c *Contents) Len() int { return len(c.objects) }

// Objects yields the objects. Their bytes have yet to be verified, by segment.Allocation.Sound.
func (c *Contents) Objects(yield func(Object) bool) {
	for _, o := range c.objects {
		if !yield(o.Object) {
			return
		}
	}
}

// Open takes over the memory in a directory, or makes it there, empty. Files that
// are damaged or of another size are replaced, with a warning. It fails with
// FileLocked if a live node has the directory. A failure leaves sound files as they were.
func Open(d guest.Deadline, path string, size uint64) (m *Memory, left *Contents, err error) {
	err = guest.Contain("opening memory files", func() (err error) {
		m, left, err = open(d, path, size)
		return err
	})
	if err != nil {
		code := object.CodeOf(err)
		if code == object.Internal {
			code = object.FileWrite
		}
		return nil, nil, object.Errorf(code, "can't keep memory in %q: %w", path, err)
	}
	return m, left, nil
}

func open(d guest.Deadline, path string, size uint64) (m *Memory, left *Contents, err error) {
	dir, err := openDirectory(d, path, size)
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if m == nil {
			dir.close()
		}
	}()
	want, err := dir.layoutFor(size)
	if err != nil {
		return nil, nil, err
	}
	m, left, err = takeOver(d, dir, want)
	var useless *unusable
	if !errors.As(err, &useless) {
		return m, left, err
	}
	m, err = create(d, dir, want)
	if err == nil && useless != errNothingLeft {
		slog.Warn("can't take over the memory that an earlier node left, so this one starts cold",
			"dir", path, "cause", useless)
	}
	return m, new(Contents), err
}

// An unusable says why a directory's files are to be replaced.
type unusable struct{ reason string }

func (u *unusable) Error() string { return u.reason }

func unusablef(format string, args ...any) error { return &unusable{fmt.Sprintf(format, args...)} }

var errNothingLeft = &unusable{"there are no files"}

// create replaces the directory's files. It never reuses one, which a client may have mapped.
func create(d guest.Deadline, dir *directory, want layout) (*Memory, error) {
	files, err := dir.createFiles(d, want)
	if err != nil {
		return nil, err
	}
	m := &Memory{dir: dir}
	m.Segment, err = segment.InFiles(files.ofSegment())
	if err != nil {
		files[catalogFile].close()
		return nil, errors.Join(err, dir.removeFiles())
	}
	m.catalog, err = mapCatalog(files[catalogFile])
	if err != nil {
		m.Segment.Close()
		return nil, errors.Join(err, dir.removeFiles())
	}
	m.catalog.format(want)
	return m, nil
}

// Add records that an allocation, whose checksums are set, has become an object, unless the catalog is full.
func (m *Memory) Add(stamp object.Stamp, meta string) (added bool) {
	allocation, _ := m.Find(stamp, m.Size(stamp))
	return m.catalog.entries.add(stamp, meta, entrySum(allocation, meta))
}

// Meta returns the encoded object.Meta of an object in the catalog. It lasts until the stamp is freed.
func (m *Memory) Meta(stamp object.Stamp) string { return m.catalog.entries.of(stamp).meta() }

// SumsChanged has the record of an allocation's object, if there is one, match its checksums again.
func (m *Memory) SumsChanged(allocation segment.Allocation) {
	if e := m.catalog.entries.of(allocation.Stamp()); e != nil {
		e.setSum(entrySum(allocation, e.meta()))
	}
}

// Free erases an allocation, and any record of its object.
func (m *Memory) Free(stamp object.Stamp) {
	m.catalog.entries.remove(stamp) // first, so that an entry with no allocation is always damage
	m.Segment.Free(stamp)
}

// Witness keeps a record of removals, in place of the oldest if there is no room.
func (m *Memory) Witness(record wire.RemovalRecord) { m.catalog.addRemoval(record) }

// SetSynced records that every object which was removed up to a version has been freed.
func (m *Memory) SetSynced(synced object.Version) {
	if m.catalog.state.synced != synced {
		m.catalog.state.synced = synced
		m.catalog.saveState()
	}
}

// Close leaves the files to the next node.
func (m *Memory) Close() {
	m.catalog.close()
	m.Segment.Close()
	m.dir.close()
}
