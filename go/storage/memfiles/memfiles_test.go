package memfiles

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/storage/pagefile"
	"mooncake_go/go/storage/pagefile/pagetest"
)

func TestDamageThatStartsCold(t *testing.T) {
	flipAt := func(kind int, offset int64) func(*testing.T, string) {
		return func(t *testing.T, dir string) { edit(t, pathOf(dir, kind), offset, 1, flip) }
	}
	truncate := func(kind int, size int64) func(*testing.T, string) {
		return func(t *testing.T, dir string) { require.NoError(t, os.Truncate(pathOf(dir, kind), size)) }
	}
	for _, c := range []struct {
		message string
		damage  func(*testing.T, string)
	}{
		{"mcgo-memory.payload has been truncated", truncate(payloadFile, 4096)},
		{"mcgo-memory.table has been truncated", truncate(tableFile, 0)},
		{"mcgo-memory.catalog has been truncated", truncate(catalogFile, 100)},
		{"the header of mcgo-memory.catalog is damaged", truncate(catalogFile, 0)},
		{"the header of mcgo-memory.catalog is damaged", flipAt(catalogFile, 20)},
		{"the state in mcgo-memory.catalog is damaged", flipAt(catalogFile, sequenceOffset)},
		{"a record of removals in mcgo-memory.catalog is damaged", flipAt(catalogFile, ringOffset+removalHeaderBytes)},
		{"the length of the entries in mcgo-memory.catalog is damaged", flipAt(catalogFile, entriesEndOffset)},
		{"mcgo-memory.table is damaged", flipAt(tableFile, 0)},
		{"the table's record at byte 64 is damaged", flipAt(tableFile, 64)},
		{"mcgo-memory.table is missing", func(t *testing.T, dir string) {
			require.NoError(t, os.Remove(pathOf(dir, tableFile)))
		}},
	} {
		t.Run(c.message, func(t *testing.T) {
			dir, log := sampleDir(t), captureLog(t)
			c.damage(t, dir)
			m, left := mustOpen(t, dir)
			require.Contains(t, log.String(), "starts cold")
			require.Contains(t, log.String(), c.message)
			require.Equal(t, new(Contents), left)
			put(t, m, 9, segmentBytes)
			m.Close()
			m, left = mustOpen(t, dir)
			defer m.Close()
			require.Len(t, held(t, m, left), 1)
		})
	}
}

func TestAnotherSizeStartsCold(t *testing.T) {
	dir, log := sampleDir(t), captureLog(t)
	m, left, err := Open(guest.Deadline{}, dir, 2*segmentBytes)
	require.NoError(t, err)
	defer m.Close()
	require.Empty(t, held(t, m, left))
	require.EqualValues(t, 2*segmentBytes, m.Capacity())
	require.Contains(t, log.String(), "the segment's size has changed from 1.0 MiB to 2.0 MiB")
}

func TestADamagedEntryGoesAlone(t *testing.T) {
	dir, log := sampleDir(t), captureLog(t)
	edit(t, pathOf(dir, catalogFile), entriesOffset+metaOffset+30, 1, flip)
	m, left := mustOpen(t, dir)
	defer m.Close()
	require.Equal(t, []uint64{3, 5}, slices.Sorted(maps.Keys(held(t, m, left))))
	require.Contains(t, log.String(), "damaged=1 left=2")
}

// Whatever is damaged, what is left is right, and stays so when the free room is filled.
func TestRandomDamageGivesNoWrongByte(t *testing.T) {
	captureLog(t)
	places := []struct {
		kind         int
		from, length int64
	}{
		{payloadFile, 0, 7 << 10},
		{tableFile, 0, 512},
		{catalogFile, 0, 256},
		{catalogFile, ringOffset, 128},
		{catalogFile, entriesOffset, 700},
	}
	random, survivors := rand.New(rand.NewPCG(1, 0)), 0
	for range 150 {
		dir, place := sampleDir(t), places[random.IntN(len(places))]
		edit(t, pathOf(dir, place.kind), place.from+random.Int64N(place.length), 1+random.IntN(12), func(data []byte) {
			for i, mask := 0, byte(random.UintN(2)*255); i < len(data); i++ {
				data[i] = byte(random.Uint32()) & mask
			}
		})
		m, left := mustOpen(t, dir)
		for _, stamp := range left.Unfinished {
			m.Free(stamp)
		}
		for size := uint64(segmentBytes); size >= object.Granule; size /= 2 {
			if stamp, ok := m.Allocate(size); ok {
				fill(m.View, stamp, 99, size)
			}
		}
		stamps := held(t, m, left)
		require.NotContains(t, stamps, uint64(2))
		require.NotContains(t, stamps, uint64(4))
		require.Contains(t, []object.Version{{}, pagetest.Version(8)}, left.Synced)
		survivors += len(stamps)
		m.Close()
		require.NoError(t, os.RemoveAll(dir))
	}
	require.Positive(t, survivors)
}

func TestRefusalsLeaveTheFilesAlone(t *testing.T) {
	refuses := func(dir string, code object.Code, message string) {
		t.Helper()
		_, _, err := Open(guest.Deadline{}, dir, segmentBytes)
		require.ErrorIs(t, err, code)
		require.ErrorContains(t, err, message)
		require.ErrorContains(t, err, dir)
	}
	whole := func(dir string) {
		t.Helper()
		m, left := mustOpen(t, dir)
		defer m.Close()
		require.Len(t, held(t, m, left), 3)
	}

	dir := sampleDir(t)
	holder, _ := mustOpen(t, dir)
	refuses(dir, object.FileLocked, "in use by a node that is running")
	holder.Close()
	whole(dir)

	var header []byte
	edit(t, pathOf(dir, catalogFile), 0, pagefile.HeaderBytes, func(data []byte) {
		header = bytes.Clone(data)
		copy(data, pagefile.Format{Magic: catalogFormat.Magic, Version: 2}.Header(pagefile.Fields{}))
	})
	refuses(dir, object.Unsupported, "is a later release's: the format is version 2")
	edit(t, pathOf(dir, catalogFile), 0, pagefile.HeaderBytes, func(data []byte) { copy(data, header) })
	whole(dir)

	foreign := pagetest.MemoryDir(t)
	require.NoError(t, os.WriteFile(pathOf(foreign, payloadFile), []byte("somebody's notes"), 0o600))
	refuses(foreign, object.Invalid, "another program's")
	notes, err := os.ReadFile(pathOf(foreign, payloadFile))
	require.NoError(t, err)
	require.Equal(t, "somebody's notes", string(notes))
	refuses(filepath.Join(pathOf(foreign, payloadFile), "under"), object.Invalid, "not a directory")

	linked := pagetest.MemoryDir(t)
	require.NoError(t, os.Symlink(pathOf(dir, tableFile), pathOf(linked, tableFile)))
	refuses(linked, object.Invalid, "is a symbolic link")
	refuses("/proc/self", object.Invalid, "neither a tmpfs")
	whole(dir)
}

func TestANodeThatIsGoingIsWaitedFor(t *testing.T) {
	dir := sampleDir(t)
	going, _ := mustOpen(t, dir)
	time.AfterFunc(50*time.Millisecond, going.Close)
	m, left := mustOpen(t, dir)
	defer m.Close()
	require.Len(t, held(t, m, left), 3)
}

func TestOnlyTheUserCanReadTheFiles(t *testing.T) {
	defer unix.Umask(unix.Umask(0))
	dir := filepath.Join(pagetest.MemoryDir(t), "made")
	for range 2 {
		m, _ := mustOpen(t, dir)
		m.Close()
		for kind := range fileNames {
			info, err := os.Stat(pathOf(dir, kind))
			require.NoError(t, err)
			require.EqualValues(t, 0o600, info.Mode())
			require.NoError(t, os.Chmod(pathOf(dir, kind), 0o666))
		}
	}
	info, err := os.Stat(dir)
	require.NoError(t, err)
	require.EqualValues(t, 0o700, info.Mode().Perm())
}

// smallTmpfs returns the root of a tmpfs that is mounted nowhere, and goes with the test.
func smallTmpfs(t *testing.T, size string) string {
	fs, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		t.Skipf("can't make a filesystem: %v", err)
	}
	defer unix.Close(fs)
	require.NoError(t, errors.Join(unix.FsconfigSetString(fs, "size", size), unix.FsconfigCreate(fs)))
	root, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(root) })
	return "/proc/self/fd/" + strconv.Itoa(root)
}

func TestAFilesystemThatIsTooSmallIsRefused(t *testing.T) {
	dir := smallTmpfs(t, "24m")
	m, _ := mustOpen(t, dir)
	sample(t, m)
	m.Close()
	_, _, err := Open(guest.Deadline{}, dir, 16<<20)
	require.ErrorIs(t, err, object.Invalid)
	require.ErrorContains(t, err,
		"its filesystem is too small: it has room for 24 MiB, and a segment of 16 MiB needs 32 MiB")
	m, left := mustOpen(t, dir)
	defer m.Close()
	require.Len(t, held(t, m, left), 3)
}

func TestAFilesystemThatFillsUpIsNoSIGBUS(t *testing.T) {
	dir := smallTmpfs(t, "24m")
	m, _ := mustOpen(t, dir)
	records := make([]object.Stamp, 3000) // so that the table has room for more than the catalog
	for i := range records {
		records[i], _ = m.Allocate(1)
	}
	for _, stamp := range records {
		m.Free(stamp)
	}
	require.ErrorIs(t, os.WriteFile(filepath.Join(dir, "neighbour"), make([]byte, 24<<20), 0o600), unix.ENOSPC)
	var count uint64
	for stamp, ok := m.Allocate(1); ok; stamp, ok = m.Allocate(1) {
		count++
		fill(m.View, stamp, count, 1)
		m.Add(stamp, pagetest.Meta(count, 1, 0))
	}
	m.Close()
	m, left := mustOpen(t, dir)
	defer m.Close()
	kept := len(held(t, m, left))
	require.Greater(t, kept, 1000)
	require.NotEmpty(t, left.Unfinished, "the catalog never ran out of room")
	require.EqualValues(t, count, kept+len(left.Unfinished))
}

func TestTheOldestRemovalsMakeWay(t *testing.T) {
	dir := pagetest.MemoryDir(t)
	m, _ := mustOpen(t, dir)
	const size = ringBytes/4 + 5 // three fit, and the fourth wraps
	for n := range uint64(6) {
		m.Witness(removal(n, size))
	}
	m.Close()
	m, left := mustOpen(t, dir)
	defer m.Close()
	require.Equal(t, pagetest.Version(2), left.Forgotten)
	require.Len(t, left.Removals, 3)
	for i, record := range left.Removals {
		want := removal(uint64(3+i), size)
		require.True(t, record.Through == want.Through && bytes.Equal(record.Data, want.Data))
	}
}

func TestScrubLeavesNoTrace(t *testing.T) {
	dir := pagetest.MemoryDir(t)
	traces := func(n uint64) (count int) {
		meta, err := object.ParseMeta(pagetest.Meta(n, 1, 0))
		require.NoError(t, err)
		for kind := range fileNames {
			f, err := os.Open(pathOf(dir, kind))
			require.NoError(t, err)
			data := make([]byte, entriesOffset+4096)
			_, _ = f.Read(data) // the rest stays zero
			require.NoError(t, f.Close())
			count += bytes.Count(data, pagetest.Payload(n, 200)[168:]) + bytes.Count(data, []byte(meta.Key))
		}
		return count
	}
	never := func() bool { return false }

	m, _ := mustOpen(t, dir)
	m.Free(put(t, m, 1, 200))
	put(t, m, 2, 10) // in its place, and too short to cover it
	before, after := put(t, m, 3, 200), put(t, m, 4, 200)
	put(t, m, 5, 200)
	m.Free(before)
	m.Scrub(never)
	m.Free(after) // which is left to the next node
	m.Close()
	require.Equal(t, []int{0, 0, 1}, []int{traces(1), traces(3), traces(4)})

	m, left := mustOpen(t, dir)
	defer m.Close()
	m.Scrub(never)
	require.Equal(t, []int{0, 2}, []int{traces(4), traces(5)})
	require.Len(t, held(t, m, left), 2)
}

func TestAnUnfinishedWriteIsZeroedThoughAClientKeepsItsRoom(t *testing.T) {
	dir := pagetest.MemoryDir(t)
	m, _ := mustOpen(t, dir)
	stamp, _ := m.Allocate(300)
	fill(m.View, stamp, 1, 300)
	share, err := m.Share()
	require.NoError(t, err)
	m.Close()

	m, left := mustOpen(t, dir)
	defer m.Close()
	require.Equal(t, []object.Stamp{stamp}, left.Unfinished)
	require.Equal(t, make([]byte, 300), m.Payload()[:300])
	require.True(t, m.EarlierClients())
	share.Close()
	require.False(t, m.EarlierClients())
}

func TestScrubSparesRoomThatIsReused(t *testing.T) {
	m, _ := mustOpen(t, pagetest.MemoryDir(t))
	defer m.Close()
	var done atomic.Bool
	var scrubbing guest.Group
	defer scrubbing.Wait()
	defer done.Store(true)
	scrubbing.Go("scrubbing", func() {
		for ; !done.Load(); runtime.Gosched() {
			m.Scrub(done.Load)
		}
	})
	for n := range uint64(500) {
		size := 1 + n*523%(segmentBytes/4)
		stamp := put(t, m, n, size)
		runtime.Gosched()
		allocation, _ := m.Find(stamp, size)
		require.Equal(t, pagetest.Sums(pagetest.Payload(n, size)), allocation.Checksums(size))
		m.Free(stamp)
	}
}
