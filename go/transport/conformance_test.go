package transport_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/guest"
	"mooncake_go/go/object"
	"mooncake_go/go/transport"
	"mooncake_go/go/wire"
)

// conform runs a test on every transport.
func conform(t *testing.T, test func(*testing.T, *rig)) {
	for name, connect := range transports {
		t.Run(name, func(t *testing.T) { test(t, newRig(t, connect)) })
	}
}

func soon() guest.Deadline { return guest.After(time.Minute) }

func noise(random *rand.Rand, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(random.Uint32()), byte(random.Uint32())}).Read(data)
	return data
}

// shatter cuts data into pieces of random lengths, some empty.
func shatter(random *rand.Rand, data []byte) (pieces object.Buffers) {
	longest := []int{64, 10_000, 1 << 30}[random.IntN(3)] + len(data)/500
	for len(data) > 0 {
		n := min(random.IntN(longest), len(data))
		pieces, data = append(pieces, data[:n]), data[n:]
	}
	return pieces
}

func TestRangedReadsEqualSlicing(t *testing.T) {
	conform(t, func(t *testing.T, r *rig) {
		random := rand.New(rand.NewPCG(1, 1))
		r.host.fragment(random)
		var values [][]byte
		var writes []transport.Write
		for _, size := range []int{1, 255, 257, 4096, object.PartBytes - 1, object.PartBytes, 3*object.PartBytes + 5, 5<<20 + 1} {
			values = append(values, noise(random, size))
			writes = append(writes, r.writeOf(shatter(random, values[len(values)-1])))
		}
		r.link.Write(soon(), writes[:3]) // small enough to travel inline
		r.link.Write(soon(), writes[3:])
		for range 60 {
			var reads []transport.Read
			var want, got [][]byte
			for range 1 + random.IntN(6) {
				i := random.IntN(len(values))
				require.NoError(t, writes[i].Err)
				size := uint64(len(values[i]))
				var asked []object.Range
				var sliced []byte
				for range random.IntN(5) {
					span := object.Range{Offset: random.Uint64N(size + 9), Length: random.Uint64N(size + 9)}
					if random.IntN(3) == 0 {
						span.Offset &^= object.PartBytes - 1
					}
					asked, sliced = append(asked, span), append(sliced, values[i][min(span.Offset, size):min(span.End(), size)]...)
				}
				want, got = append(want, sliced), append(got, make([]byte, len(sliced)))
				read := readOf(writes[i], shatter(random, got[len(got)-1]))
				read.Ranges = object.AppendClamped(nil, asked, size)
				reads = append(reads, read)
			}
			r.link.Read(soon(), reads)
			for i := range reads {
				require.NoError(t, reads[i].Err)
				require.True(t, bytes.Equal(want[i], got[i]), "ranges %v", reads[i].Ranges)
			}
		}
	})
}

func TestBatchesLongerThanAFrame(t *testing.T) {
	conform(t, func(t *testing.T, r *rig) {
		writes, reads := make([]transport.Write, wire.MaxFrameKeys+10), make([]transport.Read, wire.MaxFrameKeys+10)
		got := make([]byte, 8*len(writes))
		var want []byte
		for i := range writes {
			want = fmt.Appendf(want, "%8d", i)
			writes[i] = r.writeOf(object.Buffers{want[8*i:]})
		}
		r.link.Write(soon(), writes)
		for i := range reads {
			require.NoError(t, writes[i].Err)
			reads[i] = readOf(writes[i], object.Buffers{got[8*i:][:8]})
		}
		r.link.Read(soon(), reads)
		require.Equal(t, want, got)
	})
}

func TestFailuresStayWithTheirItem(t *testing.T) {
	conform(t, func(t *testing.T, r *rig) {
		value := noise(rand.New(rand.NewPCG(2, 2)), 3*object.PartBytes)
		var writes []transport.Write
		for _, buffers := range []object.Buffers{{value}, {make([]byte, segmentBytes+1)}, {value}, {value}} {
			writes = append(writes, r.writeOf(buffers))
		}
		r.link.Write(soon(), writes)
		require.ErrorIs(t, writes[1].Err, object.NoSpace)

		r.host.free(writes[0].Stamp)
		r.host.memoryOf(writes[2])[object.PartBytes+7] ^= 1
		got := make([]byte, len(value))
		reads := []transport.Read{
			readOf(writes[0], object.Buffers{make([]byte, len(value))}),
			readOf(writes[2], object.Buffers{make([]byte, len(value))}),
			readOf(writes[3], object.Buffers{got}),
		}
		r.link.Read(soon(), reads)
		require.ErrorIs(t, reads[0].Err, object.Stale)
		require.ErrorIs(t, reads[1].Err, object.Corrupt)
		require.NoError(t, reads[2].Err)
		require.True(t, bytes.Equal(value, got))
	})
}

func TestAStampIsNeverImitated(t *testing.T) {
	conform(t, func(t *testing.T, r *rig) {
		old := r.write(t, []byte("old"))
		r.host.free(old.Stamp)
		r.write(t, []byte("new")) // in the same record, and the same payload
		for _, stamp := range []object.Stamp{old.Stamp, 1 << 32, 1<<64 - 1, 12345} {
			reads := []transport.Read{readOf(old, object.Buffers{make([]byte, 3)})}
			reads[0].Stamp = stamp
			r.link.Read(soon(), reads)
			require.ErrorIs(t, reads[0].Err, object.Stale)
		}
	})
}

func TestAReadThatIsOvertakenIsStale(t *testing.T) {
	conform(t, func(t *testing.T, r *rig) {
		const size = 32 << 20
		value, got := bytes.Repeat([]byte{1}, size), make([]byte, size)
		var ranges []object.Range // no part is covered, so only the stamp can tell
		for at := uint64(0); at < size; at += 4096 {
			ranges = append(ranges, object.Range{Offset: at, Length: 4095})
		}
		random := rand.New(rand.NewPCG(3, 3))
		for range 5 {
			w := r.write(t, value)
			reads := []transport.Read{readOf(w, object.Buffers{got})}
			reads[0].Ranges = ranges
			var overtaking sync.WaitGroup
			overtaking.Go(func() {
				time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
				memory := r.host.memoryOf(w)
				r.host.free(w.Stamp)
				clear(memory)
			})
			r.link.Read(soon(), reads)
			overtaking.Wait()
			if reads[0].Err != nil {
				require.ErrorIs(t, reads[0].Err, object.Stale)
			} else {
				require.NotContains(t, string(got[:object.TotalLength(ranges)]), "\x00")
			}
		}
	})
}

func TestObjectsOnDiskTravelBesideThoseInMemory(t *testing.T) {
	conform(t, func(t *testing.T, r *rig) {
		value := noise(rand.New(rand.NewPCG(4, 4)), 5*object.PartBytes)
		inMemory := r.write(t, value)
		r.host.stored.Store(object.Version{Counter: 100}, storedBytes{data: value})
		r.host.stored.Store(object.Version{Counter: 101}, storedBytes{data: value, failsMidway: true})
		var reads []transport.Read
		var got [][]byte
		for _, counter := range []uint64{0, 101, 100, 102, 0} {
			w := inMemory
			if counter > 0 {
				w.Version, w.Stamp = object.Version{Counter: counter}, 0
			}
			got = append(got, make([]byte, len(value)))
			reads = append(reads, readOf(w, object.Buffers{got[len(got)-1]}))
		}
		r.link.Read(soon(), reads)
		for i, want := range []object.Code{object.OK, object.FileRead, object.OK, object.NotFound, object.OK} {
			require.Equal(t, want, object.CodeOf(reads[i].Err))
			require.Equal(t, want == object.OK, bytes.Equal(value, got[i]))
		}
	})
}

func TestAWriteThatTimesOutLeavesItsMemoryAlone(t *testing.T) {
	conform(t, func(t *testing.T, r *rig) {
		r.write(t, make([]byte, 1<<20))
		r.host.stall.Lock()
		writes := []transport.Write{r.writeOf(object.Buffers{make([]byte, 32<<20)})}
		r.link.Write(guest.After(100*time.Millisecond), writes)
		require.ErrorIs(t, writes[0].Err, object.Timeout)
		r.host.stall.Unlock()
		require.Eventually(t, func() bool { return r.host.abandoned.Load() == 1 }, time.Minute, time.Millisecond)
		r.write(t, make([]byte, 60<<20)) // which fits only if the room came back
	})
}

func TestBadMemoryIsAnError(t *testing.T) {
	conform(t, func(t *testing.T, r *rig) {
		writes := []transport.Write{r.writeOf(object.Buffers{forbiddenMemory(t, 4<<20)})}
		r.link.Write(soon(), writes)
		require.ErrorIs(t, writes[0].Err, object.Invalid)
		reads := []transport.Read{readOf(r.write(t, make([]byte, 4<<20)), object.Buffers{forbiddenMemory(t, 4<<20)})}
		r.link.Read(soon(), reads)
		require.ErrorIs(t, reads[0].Err, object.Invalid)
	})
}

func TestADeadNodeFailsItsCalls(t *testing.T) {
	conform(t, func(t *testing.T, r *rig) {
		w := r.write(t, make([]byte, 1<<20))
		r.stop()
		writes := []transport.Write{r.writeOf(object.Buffers{make([]byte, 1<<20)})}
		r.link.Write(soon(), writes)
		require.ErrorIs(t, writes[0].Err, object.Unreachable)
		require.Eventually(t, func() bool {
			reads := []transport.Read{readOf(w, object.Buffers{make([]byte, 1<<20)})}
			r.link.Read(soon(), reads)
			return object.CodeOf(reads[0].Err) == object.Unreachable
		}, time.Minute, time.Millisecond)
	})
}

func TestAReadThatTimesOutNeverTouchesItsBufferAgain(t *testing.T) {
	conform(t, func(t *testing.T, r *rig) {
		value := bytes.Repeat([]byte{1}, 1<<20)
		r.host.stored.Store(object.Version{Counter: 100}, storedBytes{data: value})
		got := make([]byte, len(value))
		reads := []transport.Read{readOf(transport.Write{Version: object.Version{Counter: 100}, Size: 1 << 20}, object.Buffers{got})}
		r.host.stall.Lock()
		r.link.Read(guest.After(100*time.Millisecond), reads)
		require.ErrorIs(t, reads[0].Err, object.Timeout)
		clear(got)
		r.host.stall.Unlock()
		r.stop() // waits for the node to be done
		require.Equal(t, -1, bytes.IndexByte(got, 1))
	})
}

func TestAWriteMaySpanCalls(t *testing.T) {
	conform(t, func(t *testing.T, r *rig) {
		const size = 5<<20 + 3
		random := rand.New(rand.NewPCG(5, 5))
		value, got := noise(random, size), make([]byte, size)
		writes := []transport.Write{r.writeOf(object.Buffers{value})}
		r.link.Reserve(soon(), writes)
		require.NoError(t, writes[0].Err)
		for _, span := range []object.Range{{Offset: 1000, Length: size - 1000}, {Length: 1001}} {
			patch := readOf(writes[0], shatter(random, value[span.Offset:span.End()]))
			patch.Ranges = []object.Range{span}
			unknown := patch
			unknown.Version.Counter++
			patches := []transport.Patch{unknown, patch}
			r.link.Patch(soon(), patches)
			require.ErrorIs(t, patches[0].Err, object.Stale)
			require.NoError(t, patches[1].Err)
		}
		r.link.Finish(soon(), writes)
		reads := []transport.Read{readOf(writes[0], object.Buffers{got})}
		r.link.Read(soon(), reads)
		require.NoError(t, reads[0].Err)
		require.True(t, bytes.Equal(value, got))
	})
}
