package memfiles

import (
	"cmp"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/storage/pagefile"
	"mooncake_go/go/storage/segment"
)

// tasksPerWorker evens out the verifying of entries. Few tasks keep the workers off each other's pages.
const tasksPerWorker = 32

// A found is an object that an earlier node left.
type found struct {
	Object         // its version is known once it is verified
	start   uint32 // of its entry
	damaged bool
}

// takeOver fails with an unusable if the files are to be replaced.
func takeOver(d guest.Deadline, dir *directory, want layout) (_ *Memory, _ *Contents, err error) {
	began := time.Now()
	files, err := dir.openFiles()
	if err != nil {
		return nil, nil, err
	}
	if err := checkFiles(d, files, want); err != nil {
		files.close()
		return nil, nil, err
	}
	m := &Memory{dir: dir}
	var stamps []object.Stamp
	m.Segment, stamps, err = segment.TakeOver(files.ofSegment())
	if err != nil {
		files[catalogFile].close()
		if code := object.CodeOf(err); code == object.Corrupt || code == object.BadVersion || code == object.Invalid {
			err = unusablef("%s is damaged: %v", fileNames[tableFile], err)
		}
		return nil, nil, err
	}
	m.catalog, err = mapCatalog(files[catalogFile])
	if err != nil {
		m.Segment.Close()
		return nil, nil, err
	}
	left, err := m.readContents(d, stamps)
	if err != nil {
		m.catalog.close()
		m.Segment.Close()
		return nil, nil, err
	}
	slog.Info("took over the memory that an earlier node left", "dir", dir.path, "objects", len(left.objects),
		"unfinished_writes", len(left.Unfinished), "took", time.Since(began).Round(time.Millisecond))
	return m, left, nil
}

// checkFiles reports why files are not a whole set for a segment of the wanted size.
func checkFiles(d guest.Deadline, files *fileSet, want layout) error {
	header := files[catalogFile].head(pagefile.HeaderBytes)
	sizes, err := catalogFormat.Parse(header)
	switch {
	case errors.Is(err, object.Unsupported):
		return object.Errorf(object.Unsupported, "%s is a later release's: %w; remove the files %s to start cold",
			fileNames[catalogFile], err, allNames)
	case files.empty():
		return errNothingLeft
	case err != nil && files.foreign():
		return object.Errorf(object.Invalid, "the files %s are another program's, or are damaged beyond recognition; "+
			"remove them to start cold", allNames)
	}
	for kind, f := range files {
		if f == nil {
			return unusablef("%s is missing", fileNames[kind])
		}
	}
	if err != nil {
		return unusablef("the header of %s is damaged, or was never finished", fileNames[catalogFile])
	}
	if sizes[payloadFile] != want[payloadFile].size {
		return unusablef("the segment's size has changed from %s to %s",
			humanize.IBytes(sizes[payloadFile]), humanize.IBytes(want[payloadFile].size))
	}
	for kind, f := range files {
		if f.size != sizes[kind] || f.size < want[kind].least {
			return unusablef("%s has been truncated or extended: it has %d bytes, not %d", fileNames[kind], f.size, sizes[kind])
		}
	}
	for kind, f := range files { // a copy may have holes, and even a read of one can end in SIGBUS
		if err := f.reserveAtStart(d, min(want[kind].reserved, f.size)); err != nil {
			return err
		}
	}
	return nil
}

// readContents reads the catalog, and gives up the damaged entries. stamps are the segment's allocations.
func (m *Memory) readContents(d guest.Deadline, stamps []object.Stamp) (*Contents, error) {
	left := &Contents{objects: make([]found, 0, len(stamps))}
	if err := m.catalog.read(left); err != nil {
		return nil, err
	}
	if err := m.verify(d, left.objects); err != nil {
		return nil, err
	}
	total := len(left.objects)
	left.objects = slices.DeleteFunc(left.objects, func(o found) bool {
		return !m.catalog.entries.adopt(o)
	})
	if damaged := total - len(left.objects); damaged > 0 {
		slog.Warn("dropping objects with damaged entries from the memory that an earlier node left",
			"dir", m.dir.path, "damaged", damaged, "left", len(left.objects))
	}
	left.Unfinished = slices.DeleteFunc(stamps, m.catalog.entries.has)
	if m.EarlierClients() { // their room can't be freed yet, and so wouldn't be scrubbed
		for _, stamp := range left.Unfinished {
			m.Zero(stamp)
		}
	}
	return left, nil
}

// verify marks the objects whose entry doesn't match its checksum, or its allocation.
func (m *Memory) verify(d guest.Deadline, objects []found) error {
	workers := runtime.GOMAXPROCS(0)
	tasks := slices.Collect(slices.Chunk(objects, 1+len(objects)/(workers*tasksPerWorker)))
	err := guest.Parallel(d, workers, len(tasks), func(i int) {
		if d.Expired() != nil {
			return
		}
		for j := range tasks[i] {
			o := &tasks[i][j]
			o.damaged = !m.sound(o)
		}
	})
	return cmp.Or(err, d.Err())
}

func (m *Memory) sound(o *found) bool {
	e := m.catalog.entries.inUseAt(o.start)
	encoded := e.meta()
	meta, err := object.ParseMeta(encoded)
	if err != nil {
		return false
	}
	o.Version = meta.Version
	allocation, ok := m.Find(o.Stamp, meta.Size)
	return ok && e.sum() == entrySum(allocation, encoded)
}
