package segment

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/protocol/object"
)

func newSegment(t *testing.T, size uint64) *Segment {
	s, err := New(size)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func TestFreeBytesAreUsableBytes(t *testing.T) {
	type held struct {
		stamp  object.Stamp
		size   uint64
		pieces object.Buffers
		fill   byte
	}
	s, random := newSegment(t, 4<<20), rand.New(rand.NewPCG(1, 1))
	var live []held
	var used uint64
	seen := map[object.Stamp]bool{}
	release := func(i int) {
		h := live[i]
		for _, piece := range h.pieces {
			require.Equal(t, len(piece), bytes.Count(piece, []byte{h.fill}), "objects overlap")
		}
		s.Free(h.stamp)
		_, found := s.Find(h.stamp, h.size)
		require.False(t, found)
		used -= object.Footprint(h.size)
		live[i], live = live[len(live)-1], live[:len(live)-1]
	}
	for turn := range 4000 {
		size := 1 + random.Uint64N(4<<10)
		if random.IntN(11) == 0 {
			size = 1 + random.Uint64N(512<<10)
		}
		for used+object.Footprint(size) > s.Capacity() {
			_, ok := s.Allocate(size)
			require.False(t, ok)
			release(random.IntN(len(live)))
		}
		stamp, ok := s.Allocate(size)
		require.True(t, ok)
		require.False(t, seen[stamp])
		allocation, _ := s.Find(stamp, size)
		pieces, _ := allocation.Append(nil, object.Range{Length: size})
		require.Equal(t, size, pieces.Size())
		cursor := pieces.Cursor()
		cursor.Fill(bytes.Repeat([]byte{byte(turn)}, int(size)))
		live, used, seen[stamp] = append(live, held{stamp, size, pieces, byte(turn)}), used+object.Footprint(size), true
	}
	for len(live) > 0 {
		release(0)
	}
	require.Len(t, s.space.byStart, 1, "free neighbours are joined")
}

func TestAReaderSurvivesAnyTable(t *testing.T) {
	s, random := newSegment(t, 1<<20), rand.New(rand.NewPCG(2, 2))
	stamp, _ := s.Allocate(100_000)
	for range 10_000 {
		s.table[position(stamp)+countsWord+random.Uint64N(8)] = random.Uint64() >> random.UintN(64)
		if allocation, found := s.Find(stamp, 100_000); found {
			pieces, ok := allocation.Append(nil, object.Range{Offset: 10, Length: 90_000})
			require.Equal(t, ok, pieces.Size() == 90_000)
		}
	}
}

func TestAnAttachmentLastsAsLongAsItsMapping(t *testing.T) {
	s := newSegment(t, 1<<20)
	share, err := s.Share()
	require.NoError(t, err)
	view, err := Attach(share.TableFD, share.PayloadFD)
	require.NoError(t, err)
	share.Close()
	require.True(t, s.Attached(share.Attachment))
	view.Close()
	require.False(t, s.Attached(share.Attachment))
}

func TestImpossibleSizesAreRefused(t *testing.T) {
	_, err := New(1 << 50)
	require.ErrorContains(t, err, "1.0 PiB is larger than this")
	_, err = New(255)
	require.ErrorIs(t, err, object.Invalid)
}

func TestASegmentTakesReservedHugePagesOrFails(t *testing.T) {
	const pageBytes = 2 << 20
	_, err := NewHuge(1<<46, pageBytes)
	require.Error(t, err, "no host has that many")

	s, err := NewHuge(pageBytes+1, pageBytes)
	if err != nil {
		t.Skip("this host has no huge pages to spare:", err)
	}
	defer s.Close()
	require.EqualValues(t, 2*pageBytes, s.Capacity())
	require.EqualValues(t, pageBytes, s.PageBytes())
}

func TestAClientMapsWhatWasWrittenInHugePages(t *testing.T) {
	const size = 3 * stretchBytes
	for range 10 { // the kernel may refuse any one request
		if !GetsHugePages() {
			t.Skip("this host has no transparent huge pages for shared memory")
		}
		collapsePausedUntil.Store(0)
		s := newSegment(t, size+object.Granule) // which the kernel would not align by itself
		s.MapAhead(s.payload)
		copy(s.payload[stretchBytes-2:], "across")

		share, err := s.Share()
		require.NoError(t, err)
		view, err := Attach(share.TableFD, share.PayloadFD)
		require.NoError(t, err)
		share.Close()
		t.Cleanup(view.Close)
		view.MapAhead(view.payload)
		require.Equal(t, "across", string(view.payload[stretchBytes-2:][:6]))
		if bytesInHugePages(t, view.payload) == size {
			return
		}
	}
	require.Fail(t, "the client's mapping has small pages")
}

func TestAFileThatIsReservedLaterKeepsItsHugePages(t *testing.T) {
	const size = 3*stretchBytes + 4096
	for range 10 { // the kernel may refuse any one request
		if !GetsHugePages() {
			t.Skip("this host has no transparent huge pages for shared memory")
		}
		fd := newSegment(t, size).payloadFD
		require.NoError(t, CommitHugePages(guest.Deadline{}, fd))
		require.NoError(t, unix.Fallocate(fd, 0, 0, size))

		memory, err := mapFile(fd, object.Range{Length: size}, unix.PROT_READ)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, unmap(memory)) })
		populate(memory)
		if bytesInHugePages(t, memory) == 3*stretchBytes {
			return
		}
	}
	require.Fail(t, "the file has small pages")
}

func TestAClientLeavesTheNodesReservedPagesAlone(t *testing.T) {
	if mounts, _ := os.ReadFile("/proc/self/mounts"); bytes.Contains(mounts, []byte("huge=")) {
		t.Skip("this host's tmpfs may have huge pages by itself")
	}
	file, err := os.CreateTemp("/dev/shm", "segment")
	if err != nil {
		t.Skip("this host has no tmpfs:", err)
	}
	defer func() { require.NoError(t, errors.Join(file.Close(), os.Remove(file.Name()))) }()
	require.NoError(t, unix.Fallocate(int(file.Fd()), 0, 0, stretchBytes))
	s, err := OverFile(file.Name(), object.Range{Length: stretchBytes})
	require.NoError(t, err)
	defer s.Close()
	view, err := Attach(s.tableFD, s.payloadFD)
	require.NoError(t, err)
	defer view.Close()

	view.MapAhead(view.payload)
	require.Zero(t, bytesInHugePages(t, view.payload))
}

func bytesInHugePages(t *testing.T, mapping []byte) int {
	all, err := os.ReadFile("/proc/self/smaps")
	require.NoError(t, err)
	own := regexp.MustCompile(fmt.Sprintf(`(?s)\n%x-.*?ShmemPmdMapped: +(\d+) kB`, unsafe.Pointer(&mapping[0])))
	kib, err := strconv.Atoi(string(own.FindSubmatch(all)[1]))
	require.NoError(t, err)
	return kib << 10
}
