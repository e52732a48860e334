package memfiles

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/storage/segment"
)

const (
	// lockWait is how long a node waits for the directory. One that was killed
	// holds it until the kernel has taken its mappings apart.
	lockWait = 3 * time.Second
	// lockWaitBytesPerSecond gives that wait more time for a large segment.
	lockWaitBytesPerSecond = 8 << 30

	// Room for records is reserved at the start for objects of this size. Smaller ones take more as they come.
	usualObjectBytes = 64 << 10
	usualRecordBytes = 64
	usualEntryBytes  = 256
	// spareEntriesBytes is for long keys in a small segment. The catalog is sparse, so it costs nothing.
	spareEntriesBytes = 64 << 20
	// hugeTableShare of a segment is its table's size on hugetlbfs: a record for each 4 KiB.
	hugeTableShare = 64
)

// A directory is locked for as long as it is open.
type directory struct {
	path string
	fd   int
	huge bool
	// pageBytes is the filesystem's unit. A hugetlbfs can't size or unmap a file by less.
	pageBytes uint64
}

func openDirectory(d guest.Deadline, path string, size uint64) (*directory, error) {
	// Only a path that leads somewhere else than to memory can hang here.
	opened := make(chan *directory, 1)
	err := guest.Await(d, "opening a memory directory", func() error {
		defer close(opened)
		dir, err := findDirectory(path)
		opened <- dir
		return err
	})
	if err != nil {
		guest.Go("closing a memory directory", func() { (<-opened).close() })
		return nil, err
	}
	dir := <-opened
	if err := dir.lock(d, lockWait+time.Duration(size/lockWaitBytesPerSecond)*time.Second); err != nil {
		dir.close()
		return nil, err
	}
	return dir, nil
}

func findDirectory(path string) (*directory, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, object.Errorf(object.Invalid, "%w", err)
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, object.Errorf(object.Invalid, "%w", err)
	}
	guest.Own(fd)
	dir := &directory{path: path, fd: fd}
	var fs unix.Statfs_t
	err = unix.Fstatfs(fd, &fs)
	// On a disk, a power failure could keep the record of a removal and lose the removal.
	if err == nil && fs.Type != unix.TMPFS_MAGIC && fs.Type != unix.HUGETLBFS_MAGIC {
		err = object.Errorf(object.Invalid, "it is on neither a tmpfs, such as /dev/shm, nor a hugetlbfs")
	}
	if err != nil {
		dir.close()
		return nil, err
	}
	dir.huge, dir.pageBytes = fs.Type == unix.HUGETLBFS_MAGIC, uint64(fs.Bsize)
	return dir, nil
}

func (dir *directory) lock(d guest.Deadline, wait time.Duration) error {
	for end := time.Now().Add(wait); ; time.Sleep(2 * time.Millisecond) {
		err := unix.Flock(dir.fd, unix.LOCK_EX|unix.LOCK_NB)
		switch {
		case !errors.Is(err, unix.EWOULDBLOCK):
			return err
		case time.Now().After(end):
			return object.Errorf(object.FileLocked, "the directory is in use by a node that is running; each needs its own")
		}
		if err := d.Err(); err != nil {
			return err
		}
	}
}

// close unlocks dir, which may be nil.
func (dir *directory) close() {
	if dir != nil {
		closeFD(dir.fd)
	}
}

// A layout has the dimensions of each file.
type layout [fileKinds]struct {
	size     uint64
	reserved uint64 // at the start
	least    uint64 // the smallest size that can be mapped and read
}

func (dir *directory) layoutFor(size uint64) (l layout, err error) {
	unit := uint64(object.Granule)
	if dir.huge {
		unit = dir.pageBytes
	}
	if size < unit {
		return l, object.Errorf(object.Invalid, "the segment size %d is below the least, %d bytes", size, unit)
	}
	size -= size % unit
	roundUp := func(bytes uint64) uint64 { return (bytes + dir.pageBytes - 1) / dir.pageBytes * dir.pageBytes }
	objects := size/usualObjectBytes + growthBytes/usualEntryBytes
	payload, table, catalog := &l[payloadFile], &l[tableFile], &l[catalogFile]
	payload.size, payload.reserved, payload.least = size, size, size
	table.size = roundUp(segment.TableBytes(size))
	table.reserved = roundUp(objects * usualRecordBytes)
	table.least = dir.pageBytes
	if dir.huge { // a client's mapping of the table reserves all its pages
		table.size = roundUp(min(size/hugeTableShare+growthBytes, table.size))
		table.reserved = table.size
	} else {
		err = segment.CheckSize(size)
	}
	catalog.size = roundUp(entriesOffset + min(size+spareEntriesBytes, maxEntriesBytes))
	catalog.reserved, catalog.least = roundUp(entriesOffset+objects*usualEntryBytes), entriesOffset
	return l, err
}

// checkRoom reports why files of a layout wouldn't fit in place of those that are there.
func (dir *directory) checkRoom(l layout) error {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(dir.fd, &fs); err != nil || fs.Blocks == 0 { // it has no size of its own
		return err
	}
	room := fs.Bavail * dir.pageBytes
	var needed uint64
	for kind, name := range fileNames {
		needed += l[kind].reserved
		var stat unix.Stat_t
		if unix.Fstatat(dir.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil {
			room += uint64(stat.Blocks) * blockBytes
		}
	}
	if needed > room {
		return object.Errorf(object.Invalid,
			"its filesystem is too small: it has room for %s, and a segment of %s needs %s with its records",
			humanize.IBytes(room), humanize.IBytes(l[payloadFile].size), humanize.IBytes(needed))
	}
	return nil
}

// openFiles opens those of the files that are there.
func (dir *directory) openFiles() (*fileSet, error) {
	files := new(fileSet)
	for kind, name := range fileNames {
		f, err := openFile(dir, name, 0)
		if err != nil && !errors.Is(err, unix.ENOENT) {
			files.close()
			return nil, err
		}
		files[kind] = f
	}
	return files, nil
}

// createFiles replaces the files with new ones, which hold only zeros.
func (dir *directory) createFiles(d guest.Deadline, l layout) (*fileSet, error) {
	if err := dir.checkRoom(l); err != nil {
		return nil, err
	}
	if err := dir.removeFiles(); err != nil {
		return nil, err
	}
	files := new(fileSet)
	for kind, name := range fileNames {
		var err error
		files[kind], err = openFile(dir, name, unix.O_CREAT|unix.O_EXCL)
		if err == nil {
			err = files[kind].resize(l[kind].size)
		}
		if err == nil && kind == payloadFile && !dir.huge {
			err = segment.CommitHugePages(d, files[kind].fd)
		}
		if err == nil {
			err = files[kind].reserveAtStart(d, l[kind].reserved)
		}
		if err != nil {
			files.close()
			return nil, errors.Join(err, dir.removeFiles())
		}
	}
	return files, nil
}

// removeFiles takes the payload first: without it the rest are no use, and they still tell whose they are.
func (dir *directory) removeFiles() error {
	for _, name := range fileNames {
		if err := unix.Unlinkat(dir.fd, name, 0); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("removing %s: %w", name, err)
		}
	}
	return nil
}
