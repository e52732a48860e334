package store

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"mooncake_go/go/bucket"
	"mooncake_go/go/client"
	"mooncake_go/go/guest"
	"mooncake_go/go/node"
	"mooncake_go/go/object"
	"mooncake_go/go/wire"
)

// A relay carries a node's link to whichever master it is pointed at.
type relay struct {
	net.Listener
	mu     sync.Mutex
	target string // empty while the link is cut
	conns  []net.Conn
	// before, if set, sees what the master sends, and says whether to pass it on or hang up.
	before func([]byte) bool
}

func newRelay(t *testing.T, target string, before func([]byte) bool) *relay {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r := &relay{Listener: l, target: target, before: before}
	t.Cleanup(func() { _ = l.Close(); r.pointAt("") })
	pump := func(to, from net.Conn) { _, _ = io.Copy(to, from); _ = to.Close() }
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			r.mu.Lock()
			if far, err := net.Dial("tcp", r.target); err != nil {
				_ = near.Close()
			} else {
				r.conns = append(r.conns, near, far)
				go pump(gate{near, r}, far)
				go pump(far, near)
			}
			r.mu.Unlock()
		}
	}()
	return r
}

type gate struct {
	net.Conn
	relay *relay
}

func (g gate) Write(p []byte) (int, error) {
	if g.relay.before != nil && !g.relay.before(p) {
		return 0, io.EOF
	}
	return g.Conn.Write(p)
}

func (r *relay) pointAt(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.conns {
		_ = c.Close()
	}
	r.target, r.conns = target, nil
}

func startNode(t *testing.T, config node.Config) *node.Node {
	config.Master.Network, config.SegmentBytes = "tcp", 16<<20
	n, err := node.Start(guest.After(time.Minute), config)
	require.NoError(t, err)
	t.Cleanup(n.Close)
	return n
}

// putSurely returns once the holder has confirmed the value, and so will list it in an inventory.
func (u user) putSurely(key string, value []byte, options wire.PutOptions) {
	require.NoError(u.t, put(u.Store, key, value, options))
	u.put("erased after "+key, value)
	u.remove("erased after " + key)
}

func TestASessionEndsWithARemovalThatItsNodeMissed(t *testing.T) {
	t.Parallel()
	m := startMaster(t)
	link := newRelay(t, m.Address(), nil)
	startNode(t, node.Config{Master: wire.Endpoint{Address: link.Addr().String()}})
	reader, remover := connect(t, m, Settings{}), connect(t, m, Settings{})
	reader.putSurely("k", []byte("old"), wire.PutOptions{})
	_, err := reader.StartSession(nil, []string{"k"})
	require.NoError(t, err)
	read := func() error {
		gets := []client.Get{{Key: "k", Into: object.Buffers{make([]byte, 3)}}}
		require.NoError(t, reader.Get(nil, gets, client.GetOptions{InSession: true}))
		return gets[0].Err
	}
	time.Sleep(wire.KeepLocations)
	require.NoError(t, read())
	link.pointAt("")
	remover.remove("k")
	require.ErrorIs(t, read(), object.Stale)
}

func TestADiskThatFailsOrHangsInARemovalIsGivenUp(t *testing.T) {
	for _, hangs := range []bool{false, true} {
		var broken atomic.Bool
		mended := make(chan struct{})
		m := startMaster(t)
		startNode(t, node.Config{Master: wire.Endpoint{Address: m.Address()}, DiskPatience: 200 * time.Millisecond, SSD: &bucket.Config{
			Dir: t.TempDir(), QuotaBytes: 1 << 30, SealDelay: time.Millisecond,
			FS: errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if !broken.Load() || op.Kind.ReadOrWrite() != errorfs.OpIsWrite || op.Kind == errorfs.OpFileClose {
					return nil
				} else if hangs {
					<-mended
				}
				return syscall.EROFS
			})),
		}})
		t.Cleanup(func() { close(mended) })
		u := connect(t, m, Settings{})
		u.put("k", []byte("old"))
		u.put("kept", []byte("kept"))
		eventually(t, func() bool { return len(u.tiers("k")) == 2 })
		broken.Store(true)
		u.remove("k")
		eventually(t, func() bool { return len(u.tiers("kept")) == 1 })
		require.True(t, u.reads("kept", []byte("kept")) && !u.reads("k", nil))
		u.remove("kept")
	}
}

func TestAPutWhoseReplyIsLostIsNotWrittenAgain(t *testing.T) {
	m := startMaster(t)
	remover := connect(t, m, lending(1<<20))
	var lost atomic.Bool
	link := newRelay(t, m.Address(), func(reply []byte) bool {
		if !bytes.Contains(reply, []byte("codes")) || lost.Swap(true) {
			return true
		}
		remover.remove("k")
		return false
	})
	writer, err := Open(nil, Settings{Master: link.Addr().String(), Env: quiet})
	require.NoError(t, err)
	defer writer.Close()
	require.ErrorIs(t, put(writer, "k", []byte("value"), wire.PutOptions{}), wire.ErrInDoubt)
	require.False(t, remover.reads("k", nil))
}
