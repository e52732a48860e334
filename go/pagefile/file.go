package pagefile

import (
	"errors"
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"

	"mooncake_go/go/object"
)

// A File is read and written in whole pages, past the page cache where the
// filesystem allows: cached payload would only take memory from the pool.
type File struct {
	file vfs.File
	fd   int // negative for a simulated or borrowed file
}

// Open opens a file for reading.
func Open(fs vfs.FS, path string) (*File, error) { return newFile(fs.Open(path)) }

// Create creates a file for writing.
func Create(fs vfs.FS, path string) (*File, error) {
	return newFile(fs.Create(path, vfs.WriteCategoryUnspecified))
}

func newFile(file vfs.File, err error) (*File, error) {
	if err != nil {
		return nil, err
	}
	f := &File{file, int(file.Fd())}
	if !f.setFlags(unix.O_DIRECT) {
		f.advise(unix.FADV_RANDOM)
	}
	return f, nil
}

// Borrow returns a File for reading what a Reader has lent. Closing it leaves file open.
func Borrow(file *os.File) *File { return &File{borrowed{lent: file}, -1} }

type borrowed struct {
	vfs.File // nil: it is only read
	lent     *os.File
}

func (b borrowed) ReadAt(p []byte, offset int64) (int, error) { return b.lent.ReadAt(p, offset) }
func (borrowed) Close() error                                 { return nil }

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }

func (f *File) setFlags(flags int) bool {
	_, err := unix.FcntlInt(uintptr(f.fd), unix.F_SETFL, flags)
	return err == nil
}

func (f *File) advise(advice int) { _ = unix.Fadvise(f.fd, 0, 0, advice) }

// transfer reads or writes, through the page cache if the filesystem turns out
// to want more alignment than a page.
func (f *File) transfer(op func([]byte, int64) (int, error), pages []byte, offset uint64) (int, error) {
	n, err := op(pages, int64(offset))
	if errors.Is(err, unix.EINVAL) && f.setFlags(0) {
		f.advise(unix.FADV_RANDOM)
		return op(pages, int64(offset))
	}
	return n, err
}

// Allocate grows the file ahead of its writes, since filesystems run writes in
// parallel only if they don't extend it. It fails only for want of space.
func (f *File) Allocate(offset, end uint64) error {
	err := unix.Fallocate(f.fd, 0, int64(offset), int64(end-offset))
	if IsFull(err) {
		return object.Errorf(object.FileWrite, "allocating %d bytes: %w", end-offset, err)
	}
	return nil
}

// read returns the bytes from offset to end, within buffer, and how many it
// took from the disk to get them.
func (f *File) read(buffer []byte, offset, end uint64) (data []byte, moved int, err error) {
	start := offset &^ (PageBytes - 1)
	moved, err = f.transfer(f.file.ReadAt, buffer[:RoundUp(end)-start], start)
	switch {
	case start+uint64(moved) >= end:
		return buffer[offset-start : end-start], moved, nil
	case err == nil || errors.Is(err, io.EOF):
		return nil, moved, object.Errorf(object.Corrupt, "the file ends before byte %d", end)
	}
	return nil, moved, object.Errorf(object.FileRead, "%w", err)
}

// IsFull reports whether err says that the disk has no room.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// IsTransient reports whether err is the process's trouble and not the file's.
func IsTransient(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
}

// SyncDir makes a directory's entries durable.
func SyncDir(fs vfs.FS, path string) error {
	dir, err := fs.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
