package transport_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"mooncake_go/go/guest"
	"mooncake_go/go/object"
	"mooncake_go/go/segment"
	"mooncake_go/go/transport"
	"mooncake_go/go/transport/shm"
	"mooncake_go/go/transport/tcp"
	"mooncake_go/go/wire"
)

const segmentBytes = 64 << 20

// A connector serves a host, and returns a link to it and what stops the server.
type connector func(*testing.T, transport.Host) (transport.Link, func())

var transports = map[string]connector{
	"tcp": func(t *testing.T, host transport.Host) (transport.Link, func()) {
		endpoint := wire.Endpoint{Network: "tcp", Address: "127.0.0.1:0", Node: 1}
		server, err := endpoint.Serve(func(c *wire.Conn) error { return tcp.Serve(host, c) })
		require.NoError(t, err)
		endpoint.Address = server.Address()
		return tcp.NewLink(wire.NewPool(endpoint)), server.Close
	},
	"shm": func(t *testing.T, host transport.Host) (transport.Link, func()) {
		var closed atomic.Bool
		id := object.NodeID(rand.Uint64())
		endpoint := wire.Endpoint{Network: "unix", Address: shm.SocketOf(id), Node: id}
		server, err := endpoint.Serve(func(c *wire.Conn) error { return shm.Serve(host, c, &closed) })
		require.NoError(t, err)
		return shm.NewLink(endpoint), func() { closed.Store(true); server.Close() }
	},
}

type rig struct {
	host     *host
	link     transport.Link
	stop     func()
	versions uint64
}

func newRig(t *testing.T, connect connector) *rig {
	memory, err := segment.New(segmentBytes)
	require.NoError(t, err)
	r := &rig{host: &host{memory: memory, stamps: map[object.Version]object.Stamp{}}}
	r.link, r.stop = connect(t, r.host)
	t.Cleanup(func() {
		r.link.Close()
		r.stop()
		memory.Close()
	})
	return r
}

func (r *rig) writeOf(value object.Buffers) transport.Write {
	r.versions++
	return transport.Write{Version: object.Version{Epoch: 1, Counter: r.versions}, Size: value.Size(), From: value.Cursor()}
}

func (r *rig) write(t *testing.T, value []byte) transport.Write {
	writes := []transport.Write{r.writeOf(object.Buffers{value})}
	r.link.Write(soon(), writes)
	require.NoError(t, writes[0].Err)
	return writes[0]
}

func readOf(w transport.Write, into object.Buffers) transport.Read {
	return transport.Read{Version: w.Version, Stamp: w.Stamp, Size: w.Size, Ranges: []object.Range{{Length: w.Size}}, Into: into.Cursor()}
}

func forbiddenMemory(t *testing.T, size int) []byte {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(memory)) })
	return memory
}

// A host is the least that transports can be served from.
type host struct {
	mu        sync.Mutex
	memory    *segment.Segment
	stamps    map[object.Version]object.Stamp
	stored    sync.Map     // of storedBytes, by version
	stall     sync.RWMutex // held to make the host slow
	abandoned atomic.Int64
}

func (h *host) Segment() *segment.Segment { return h.memory }

func (h *host) Open(_ guest.Deadline, objects []wire.WriteObject) (opened wire.Stamps) {
	h.stall.RLock()
	defer h.stall.RUnlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, o := range objects {
		stamp, ok := h.memory.Allocate(o.Size)
		h.stamps[o.Version], opened.Stamps = stamp, append(opened.Stamps, stamp)
		opened.Codes = append(opened.Codes, map[bool]object.Code{false: object.NoSpace}[ok])
	}
	return opened
}

func (h *host) Seal(objects []wire.WriteObject, opened *wire.Stamps, sums []uint64) {
	abandoned := len(sums) == 0
	for i, o := range objects {
		allocation, open := h.memory.Find(opened.Stamps[i], o.Size)
		if !abandoned {
			copy(allocation.Sums, sums)
			sums = sums[object.PartCount(o.Size):]
		} else if open {
			h.free(opened.Stamps[i])
			opened.Stamps[i], opened.Codes[i] = 0, object.Stale
			h.abandoned.Add(1)
		}
	}
}

func (h *host) Rest(object.Version) {}

func (h *host) Resume(version object.Version, size uint64) (segment.Allocation, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.memory.Find(h.stamps[version], size)
}

func (h *host) free(stamp object.Stamp) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.memory.Free(stamp)
}

// fragment leaves only small holes free, so that objects lie in many runs.
func (h *host) fragment(random *rand.Rand) {
	var stamps []object.Stamp
	for {
		stamp, ok := h.memory.Allocate(1 + random.Uint64N(100_000))
		if !ok {
			break
		}
		stamps = append(stamps, stamp)
	}
	for i := 0; i < len(stamps); i += 2 {
		h.free(stamps[i])
	}
}

// memoryOf returns the memory of an object that lies in one run.
func (h *host) memoryOf(w transport.Write) []byte {
	allocation, _ := h.memory.Find(w.Stamp, w.Size)
	pieces, _ := allocation.Append(nil, object.Range{Length: w.Size})
	return pieces[0]
}

func (h *host) OpenStored(version object.Version, _ uint64) (transport.Stored, error) {
	h.stall.RLock()
	defer h.stall.RUnlock()
	if s, ok := h.stored.Load(version); ok {
		return s.(storedBytes), nil
	}
	return nil, object.NotFound
}

type storedBytes struct {
	data        []byte
	failsMidway bool
}

func (s storedBytes) Close() {}

func (s storedBytes) Sums() (sums []uint64) {
	size := uint64(len(s.data))
	for step := range object.Steps([]object.Range{{Length: size}}, size) {
		sums = append(sums, object.Buffers{s.data[step.Offset:step.End()]}.Checksum())
	}
	return sums
}

func (s storedBytes) ReadTo(ranges []object.Range, emit func([]byte) error) error {
	for step := range object.Steps(ranges, uint64(len(s.data))) {
		if s.failsMidway && step.Part == 1 {
			return object.FileRead
		}
		if err := emit(s.data[step.Offset:step.End()]); err != nil {
			return err
		}
	}
	return nil
}
