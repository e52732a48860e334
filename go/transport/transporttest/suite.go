// Package transporttest is the conformance suite, which holds every transport
// to the same promises, and the rig that it runs on.
package transporttest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
	"mooncake_go/go/transport"
)

// Conform runs the suite, each test on a rig of its own.
func (tr Transport) Conform(t *testing.T) {
	for _, test := range []struct {
		name string
		run  func(*testing.T, *Rig)
	}{
		{"RangedReadsEqualSlicing", rangedReadsEqualSlicing},
		{"BatchesLongerThanAFrame", batchesLongerThanAFrame},
		{"FailuresStayWithTheirItem", failuresStayWithTheirItem},
		{"AStampIsNeverImitated", aStampIsNeverImitated},
		{"AReadThatIsOvertakenIsStale", aReadThatIsOvertakenIsStale},
		{"ObjectsOnDiskTravelBesideThoseInMemory", objectsOnDiskTravelBesideThoseInMemory},
		{"AWriteThatTimesOutLeavesItsMemoryAlone", aWriteThatTimesOutLeavesItsMemoryAlone},
		{"BadMemoryIsAnError", badMemoryIsAnError},
		{"OverlappingBuffersAreNoFaultOfTheNode", overlappingBuffersAreNoFaultOfTheNode},
		{"ANodeThatClosesIsUnreachable", aNodeThatClosesIsUnreachable},
		{"ADeadNodeFailsItsCalls", aDeadNodeFailsItsCalls},
		{"AReadThatTimesOutNeverTouchesItsBufferAgain", aReadThatTimesOutNeverTouchesItsBufferAgain},
		{"AWriteMaySpanCalls", aWriteMaySpanCalls},
		{"AnObjectIsReadBeforeItsNodeHashesIt", anObjectIsReadBeforeItsNodeHashesIt},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, tr.NewRig(t)) })
	}
}

// Soon is a deadline that only a fault would reach.
func Soon() guest.Deadline { return guest.After(time.Minute) }

// Noise returns random bytes.
func Noise(random *rand.Rand, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(random.Uint32()), byte(random.Uint32())}).Read(data)
	return data
}

// Shatter cuts data into pieces of random lengths, some empty.
func Shatter(random *rand.Rand, data []byte) (pieces object.Buffers) {
	longest := []int{64, 10_000, 1 << 30}[random.IntN(3)] + len(data)/500
	for len(data) > 0 {
		n := min(random.IntN(longest), len(data))
		pieces, data = append(pieces, data[:n]), data[n:]
	}
	return pieces
}

func rangedReadsEqualSlicing(t *testing.T, r *Rig) {
	random := rand.New(rand.NewPCG(1, 1))
	r.Host.fragment(random)
	var values [][]byte
	var writes []transport.Write
	sizes := []int{
		1, 255, 257, 4096, object.PartBytes - 1, object.PartBytes, 3*object.PartBytes + 5, r.sixtyFourths(5) + 1,
	}
	for _, size := range sizes {
		values = append(values, Noise(random, size))
		writes = append(writes, r.WriteOf(Shatter(random, values[len(values)-1])))
	}
	r.Link.Write(Soon(), writes[:3]) // small enough to travel inline
	r.Link.Write(Soon(), writes[3:])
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
			read := ReadOf(writes[i], Shatter(random, got[len(got)-1]))
			read.Ranges = object.AppendClamped(nil, asked, size)
			reads = append(reads, read)
		}
		r.Link.Read(Soon(), reads)
		for i := range reads {
			require.NoError(t, reads[i].Err)
			require.True(t, bytes.Equal(want[i], got[i]), "ranges %v", reads[i].Ranges)
		}
	}
}

func batchesLongerThanAFrame(t *testing.T, r *Rig) {
	writes, reads := make([]transport.Write, wire.MaxFrameKeys+10), make([]transport.Read, wire.MaxFrameKeys+10)
	got := make([]byte, 8*len(writes))
	var want []byte
	for i := range writes {
		want = fmt.Appendf(want, "%8d", i)
		writes[i] = r.WriteOf(object.Buffers{want[8*i:]})
	}
	r.Link.Write(Soon(), writes)
	for i := range reads {
		require.NoError(t, writes[i].Err)
		reads[i] = ReadOf(writes[i], object.Buffers{got[8*i:][:8]})
	}
	r.Link.Read(Soon(), reads)
	require.Equal(t, want, got)
}

func failuresStayWithTheirItem(t *testing.T, r *Rig) {
	value := Noise(rand.New(rand.NewPCG(2, 2)), 3*object.PartBytes)
	var writes []transport.Write
	for _, buffers := range []object.Buffers{{value}, {make([]byte, r.sixtyFourths(64)+1)}, {value}, {value}} {
		writes = append(writes, r.WriteOf(buffers))
	}
	r.Link.Write(Soon(), writes)
	require.ErrorIs(t, writes[1].Err, object.NoSpace)

	r.Host.Free(writes[0].Stamp)
	r.Host.MemoryOf(writes[2])[object.PartBytes+7] ^= 1
	got := make([]byte, len(value))
	reads := []transport.Read{
		ReadOf(writes[0], object.Buffers{make([]byte, len(value))}),
		ReadOf(writes[2], object.Buffers{make([]byte, len(value))}),
		ReadOf(writes[3], object.Buffers{got}),
	}
	r.Link.Read(Soon(), reads)
	require.ErrorIs(t, reads[0].Err, object.Stale)
	if !r.unchecked {
		require.ErrorIs(t, reads[1].Err, object.Corrupt)
	}
	require.NoError(t, reads[2].Err)
	require.True(t, bytes.Equal(value, got))
}

func aStampIsNeverImitated(t *testing.T, r *Rig) {
	old := r.Write(t, []byte("old"))
	r.Host.Free(old.Stamp)
	r.Write(t, []byte("new")) // in the same record, and the same payload
	for _, stamp := range []object.Stamp{old.Stamp, 1 << 32, 1<<64 - 1, 12345} {
		reads := []transport.Read{ReadOf(old, object.Buffers{make([]byte, 3)})}
		reads[0].Stamp = stamp
		r.Link.Read(Soon(), reads)
		require.ErrorIs(t, reads[0].Err, object.Stale)
	}
}

func aReadThatIsOvertakenIsStale(t *testing.T, r *Rig) {
	size := r.sixtyFourths(32)
	value, got := bytes.Repeat([]byte{1}, size), make([]byte, size)
	var ranges []object.Range // no part is covered, so only the stamp can tell
	for at := uint64(0); at < uint64(size); at += 4096 {
		ranges = append(ranges, object.Range{Offset: at, Length: 4095})
	}
	random := rand.New(rand.NewPCG(3, 3))
	for range 5 {
		w := r.Write(t, value)
		reads := []transport.Read{ReadOf(w, object.Buffers{got})}
		reads[0].Ranges = ranges
		var overtaking sync.WaitGroup
		overtaking.Go(func() {
			time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
			memory := r.Host.MemoryOf(w)
			r.Host.Free(w.Stamp)
			clear(memory)
		})
		r.Link.Read(Soon(), reads)
		overtaking.Wait()
		if reads[0].Err != nil {
			require.ErrorIs(t, reads[0].Err, object.Stale)
		} else {
			require.NotContains(t, string(got[:object.TotalLength(ranges)]), "\x00")
		}
	}
}

func objectsOnDiskTravelBesideThoseInMemory(t *testing.T, r *Rig) {
	value := Noise(rand.New(rand.NewPCG(4, 4)), 5*object.PartBytes)
	inMemory := r.Write(t, value)
	r.Host.stored.Store(object.Version{Counter: 100}, storedBytes{data: value})
	r.Host.stored.Store(object.Version{Counter: 101}, storedBytes{data: value, failsMidway: true})
	var reads []transport.Read
	var got [][]byte
	for _, counter := range []uint64{0, 101, 100, 102, 0} {
		w := inMemory
		if counter > 0 {
			w.Version, w.Stamp = object.Version{Counter: counter}, 0
		}
		got = append(got, make([]byte, len(value)))
		reads = append(reads, ReadOf(w, object.Buffers{got[len(got)-1]}))
	}
	r.Link.Read(Soon(), reads)
	for i, want := range []object.Code{object.OK, object.FileRead, object.OK, object.NotFound, object.OK} {
		require.Equal(t, want, object.CodeOf(reads[i].Err))
		require.Equal(t, want == object.OK, bytes.Equal(value, got[i]))
	}
}

func aWriteThatTimesOutLeavesItsMemoryAlone(t *testing.T, r *Rig) {
	r.Write(t, make([]byte, r.sixtyFourths(1)))
	r.Host.stall.Lock()
	writes := []transport.Write{r.WriteOf(object.Buffers{make([]byte, r.sixtyFourths(32))})}
	// On a busy machine a write can time out before it is sent.
	for timeout, asked := 100*time.Millisecond, r.Host.opens.Load(); r.Host.opens.Load() == asked; timeout *= 2 {
		writes[0].Err = nil
		r.Link.Write(guest.After(timeout), writes)
		require.ErrorIs(t, writes[0].Err, object.Timeout)
		time.Sleep(timeout)
	}
	r.Host.stall.Unlock()
	require.Eventually(t, func() bool { return r.Host.Abandoned.Load() >= 1 }, time.Minute, time.Millisecond)
	// This fits only once the room of every attempt has come back.
	large := object.Buffers{make([]byte, r.sixtyFourths(56))}
	for d := guest.After(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		writes[0] = r.WriteOf(large)
		r.Link.Write(Soon(), writes)
		if object.CodeOf(writes[0].Err) != object.NoSpace || d.Expired() != nil {
			break
		}
	}
	require.NoError(t, writes[0].Err)
}

// A fault on the calling thread is left to the link's caller, package transfer, to contain.
func badMemoryIsAnError(t *testing.T, r *Rig) {
	writes := []transport.Write{r.WriteOf(object.Buffers{forbiddenMemory(t, 4<<20)})}
	require.ErrorIs(t, guest.Contain("a write", func() error {
		r.Link.Write(Soon(), writes)
		return writes[0].Err
	}), object.Invalid)
	reads := []transport.Read{ReadOf(r.Write(t, make([]byte, 4<<20)), object.Buffers{forbiddenMemory(t, 4<<20)})}
	require.ErrorIs(t, guest.Contain("a read", func() error {
		r.Link.Read(Soon(), reads)
		return reads[0].Err
	}), object.Invalid)
}

func overlappingBuffersAreNoFaultOfTheNode(t *testing.T, r *Rig) {
	random := rand.New(rand.NewPCG(6, 6))
	first, second := r.Write(t, Noise(random, 2*object.PartBytes)), r.Write(t, Noise(random, 2*object.PartBytes))
	got := make([]byte, 2*object.PartBytes)
	half := got[:object.PartBytes]
	reads := []transport.Read{ReadOf(first, object.Buffers{half, half}), ReadOf(second, object.Buffers{got})}
	r.Link.Read(Soon(), reads)
	require.NoError(t, reads[0].Err)
	require.NoError(t, reads[1].Err)
}

func aNodeThatClosesIsUnreachable(t *testing.T, r *Rig) {
	for _, code := range []object.Code{object.Closed, object.Interrupted} {
		r.Host.refusal.Store(int32(code))
		writes := []transport.Write{r.WriteOf(object.Buffers{make([]byte, 1<<20)})}
		r.Link.Write(Soon(), writes)
		require.Equal(t, object.Unreachable, object.CodeOf(writes[0].Err))
		reads := []transport.Read{ReadOf(transport.Write{Size: 1}, object.Buffers{{0}})}
		r.Link.Read(Soon(), reads)
		require.Equal(t, object.Unreachable, object.CodeOf(reads[0].Err))
	}
}

func aDeadNodeFailsItsCalls(t *testing.T, r *Rig) {
	w := r.Write(t, make([]byte, 1<<20))
	r.Stop()
	writes := []transport.Write{r.WriteOf(object.Buffers{make([]byte, 1<<20)})}
	r.Link.Write(Soon(), writes)
	require.ErrorIs(t, writes[0].Err, object.Unreachable)
	require.Eventually(t, func() bool {
		reads := []transport.Read{ReadOf(w, object.Buffers{make([]byte, 1<<20)})}
		r.Link.Read(Soon(), reads)
		return object.CodeOf(reads[0].Err) == object.Unreachable
	}, time.Minute, time.Millisecond)
}

func aReadThatTimesOutNeverTouchesItsBufferAgain(t *testing.T, r *Rig) {
	value := bytes.Repeat([]byte{1}, 1<<20)
	r.Host.stored.Store(object.Version{Counter: 100}, storedBytes{data: value})
	got := make([]byte, len(value))
	stored := transport.Write{Version: object.Version{Counter: 100}, Size: 1 << 20}
	reads := []transport.Read{ReadOf(stored, object.Buffers{got})}
	r.Host.stall.Lock()
	r.Link.Read(guest.After(100*time.Millisecond), reads)
	require.ErrorIs(t, reads[0].Err, object.Timeout)
	clear(got)
	r.Host.stall.Unlock()
	r.Stop() // waits for the node to be done
	require.Equal(t, -1, bytes.IndexByte(got, 1))
}

func aWriteMaySpanCalls(t *testing.T, r *Rig) {
	size := uint64(r.sixtyFourths(5) + 3)
	random := rand.New(rand.NewPCG(5, 5))
	value, got := Noise(random, int(size)), make([]byte, size)
	writes := []transport.Write{r.WriteOf(object.Buffers{value})}
	r.Link.Reserve(Soon(), writes)
	require.NoError(t, writes[0].Err)
	for _, span := range []object.Range{{Offset: 1000, Length: size - 1000}, {Length: 1001}} {
		patch := ReadOf(writes[0], Shatter(random, value[span.Offset:span.End()]))
		patch.Ranges = []object.Range{span}
		unknown := patch
		unknown.Version.Counter++
		patches := []transport.Patch{unknown, patch}
		r.Link.Patch(Soon(), patches)
		require.ErrorIs(t, patches[0].Err, object.Stale)
		require.NoError(t, patches[1].Err)
	}
	r.Link.Finish(Soon(), writes)
	reads := []transport.Read{ReadOf(writes[0], object.Buffers{got})}
	r.Link.Read(Soon(), reads)
	require.NoError(t, reads[0].Err)
	require.True(t, bytes.Equal(value, got))
}

func anObjectIsReadBeforeItsNodeHashesIt(t *testing.T, r *Rig) {
	r.Host.NeverHashes = true
	aWriteMaySpanCalls(t, r)
}
