package memfiles

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
	"mooncake_go/go/storage/pagefile/pagetest"
	"mooncake_go/go/storage/segment"
)

const segmentBytes = 1 << 20

func mustOpen(t *testing.T, dir string) (*Memory, *Contents) {
	t.Helper()
	m, left, err := Open(guest.Deadline{}, dir, segmentBytes)
	require.NoError(t, err)
	return m, left
}

// fill writes the nth object's bytes and checksums into an allocation.
func fill(view *segment.View, stamp object.Stamp, n, size uint64) {
	allocation, _ := view.Find(stamp, size)
	pieces, _ := allocation.Append(nil, object.Range{Length: size})
	cursor := pieces.Cursor()
	cursor.Fill(pagetest.Payload(n, size))
	copy(allocation.Sums, allocation.Checksums(size))
}

func put(t testing.TB, m *Memory, n, size uint64) object.Stamp {
	t.Helper()
	stamp, ok := m.Allocate(size)
	require.True(t, ok)
	fill(m.View, stamp, n, size)
	m.Add(stamp, pagetest.Meta(n, size, 0))
	return stamp
}

// held returns the stamps of the objects that were left and are sound, by number. Wrong bytes fail the test.
func held(t *testing.T, m *Memory, left *Contents) map[uint64]object.Stamp {
	t.Helper()
	stamps := map[uint64]object.Stamp{}
	for o := range left.Objects {
		n, size := o.Version.Counter, m.Size(o.Stamp)
		require.Equal(t, pagetest.Meta(n, size, 0), m.Meta(o.Stamp))
		allocation, _ := m.Find(o.Stamp, size)
		if !allocation.Sound(size) {
			continue
		}
		pieces, _ := allocation.Append(nil, object.Range{Length: size})
		require.True(t, bytes.Equal(pagetest.Payload(n, size), bytes.Join(pieces, nil)), "object %d has wrong bytes", n)
		stamps[n] = o.Stamp
	}
	return stamps
}

func removal(n uint64, size int) wire.RemovalRecord {
	return wire.RemovalRecord{Through: pagetest.Version(n), Data: bytes.Repeat([]byte{byte(n)}, size)}
}

// sample gives m something of every kind: objects 1, 3 and 5, of which the last is in
// two runs, a vacant record and entry, an unfinished write, and removals.
func sample(t *testing.T, m *Memory) {
	put(t, m, 1, 300)
	gap := put(t, m, 2, 700)
	put(t, m, 3, 5000)
	gone := put(t, m, 4, 1)
	rest, _ := m.Allocate(m.Capacity() - 7<<10 - 256)
	m.Free(gap)
	put(t, m, 5, 1000)
	m.Free(rest)
	m.Allocate(100)
	m.Free(gone)
	m.Witness(removal(6, 10))
	m.Witness(removal(7, 33))
	m.SetSynced(pagetest.Version(8))
}

func sampleDir(t *testing.T) string {
	dir := pagetest.MemoryDir(t)
	m, _ := mustOpen(t, dir)
	sample(t, m)
	m.Close()
	return dir
}

func pathOf(dir string, kind int) string { return filepath.Join(dir, fileNames[kind]) }

// edit changes some bytes of a file, which stays sparse.
func edit(t *testing.T, path string, offset int64, length int, change func([]byte)) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	defer f.Close()
	data := make([]byte, length)
	_, err = f.ReadAt(data, offset)
	require.NoError(t, err)
	change(data)
	_, err = f.WriteAt(data, offset)
	require.NoError(t, err)
}

func flip(data []byte) { data[0] ^= 4 }

func captureLog(t *testing.T) *bytes.Buffer {
	log, before := new(bytes.Buffer), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return log
}
