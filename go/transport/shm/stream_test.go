package shm

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"mooncake_go/go/guest"
	"mooncake_go/go/object"
)

// scatter cuts size bytes out of a zeroed arena, at any alignment and with gaps between them.
func scatter(random *rand.Rand, size int) (arena []byte, pieces object.Buffers) {
	var lengths []int
	for left := size; left > 0; left -= lengths[len(lengths)-1] {
		lengths = append(lengths, min(left, random.IntN(2<<random.IntN(16))))
	}
	arena = make([]byte, size+(len(lengths)+1)*lineBytes)
	rest := arena
	for _, length := range lengths {
		rest = rest[1+random.IntN(lineBytes):]
		pieces, rest = append(pieces, rest[:length]), rest[length:]
	}
	return arena, pieces
}

func TestStreamingMovesEveryByteAndNoOther(t *testing.T) {
	if !canStream {
		t.Skip("needs a CPU with AVX2")
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		want := make([]byte, 1+random.IntN(object.PartBytes>>random.IntN(10)))
		for i := range want {
			want[i] = byte(1 + random.IntN(255))
		}
		check := func(what string, arena []byte, pieces object.Buffers) {
			if !bytes.Equal(slices.Concat(pieces...), want) || len(arena)-bytes.Count(arena, []byte{0}) != len(want) {
				t.Fatalf("%s is wrong for %d bytes in %d pieces", what, len(want), len(pieces))
			}
		}
		arena, callers := scatter(random, len(want))
		cursor := callers.Cursor()
		streamOut(&cursor, want)
		check("a read", arena, callers)

		arena, segments := scatter(random, len(want))
		cursor = callers.Cursor()
		sum := copyPart(&cursor, segments, true)
		check("a write", arena, segments)
		if sum != (object.Buffers{want}).Checksum() {
			t.Fatalf("the checksum is wrong for %d bytes in %d pieces", len(want), len(segments))
		}
	}
}

func TestStreamingAtABadAddressIsAnError(t *testing.T) {
	if !canStream {
		t.Skip("needs a CPU with AVX2")
	}
	bad, err := unix.Mmap(-1, 0, object.PartBytes, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(bad) })
	good := make([]byte, len(bad))
	for name, move := range map[string]func(*object.Cursor){
		"a read":  func(c *object.Cursor) { streamOut(c, good) },
		"a write": func(c *object.Cursor) { copyPart(c, object.Buffers{good}, true) },
	} {
		cursor := object.Buffers{bad}.Cursor()
		if err := guest.Contain(name, func() error { move(&cursor); return nil }); object.CodeOf(err) != object.Invalid {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
