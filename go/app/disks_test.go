package app

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"mooncake_go/go/client"
	"mooncake_go/go/node"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
	"mooncake_go/go/storage/ssd"
)

// A sickDisk is a real directory whose operations can be made to hang or fail.
type sickDisk struct {
	sickness atomic.Pointer[sickness]
}

type sickness struct {
	affects func(errorfs.Op) bool
	err     error // nil to hang
	cured   chan struct{}
}

func writes(op errorfs.Op) bool {
	return op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileClose
}

func payloadReads(op errorfs.Op) bool {
	return op.Kind == errorfs.OpFileReadAt && strings.HasSuffix(op.Path, ".bucket")
}

func (d *sickDisk) MaybeError(op errorfs.Op) error {
	s := d.sickness.Load()
	if s == nil || !s.affects(op) {
		return nil
	}
	if s.err == nil {
		<-s.cured
	}
	return s.err
}

func (*sickDisk) String() string { return "a sick disk" }

func (d *sickDisk) infect(t *testing.T, affects func(errorfs.Op) bool, err error) (cure func()) {
	s := &sickness{affects, err, make(chan struct{})}
	d.sickness.Store(s)
	cure = sync.OnceFunc(func() {
		d.sickness.Store(nil)
		close(s.cured)
	})
	t.Cleanup(cure)
	return cure
}

// nodeOn describes a node whose SSD is d, and is soon given up.
func (d *sickDisk) nodeOn(t *testing.T, master string) node.Config {
	// Not t.TempDir: a store that was left hanging writes here until it has closed.
	dir, err := os.MkdirTemp("", "ssd")
	require.NoError(t, err)
	t.Cleanup(func() { eventually(t, func() bool { return os.RemoveAll(dir) == nil }) })
	return node.Config{Master: wire.Endpoint{Address: master}, DiskTimeout: 500 * time.Millisecond, SSD: &ssd.Config{
		Dir: dir, QuotaBytes: 1 << 30, SealDelay: time.Millisecond, CloseTimeout: 100 * time.Millisecond,
		FS: errorfs.Wrap(vfs.Default, d),
	}}
}

// putOnSSD stores key until it has a copy on an SSD. A busy machine may turn one off for a moment.
func (u user) putOnSSD(key string, value []byte) {
	eventually(u.t, func() bool {
		if len(u.tiers(key)) == 0 {
			_ = put(u.Store, key, value, wire.PutOptions{}) // tried again if it fails
		}
		for range 500 {
			if slices.Contains(u.tiers(key), "ssd") {
				return true
			}
			time.Sleep(2 * time.Millisecond)
		}
		u.remove(key)
		return false
	})
}

// overflow puts twice as much as startNode's memory holds.
func (u user) overflow(prefix string) {
	value := make([]byte, 1<<20)
	for i := range 32 {
		eventually(u.t, func() bool { return put(u.Store, fmt.Sprint(prefix, i), value, wire.PutOptions{}) == nil })
	}
}

func TestASickSSDIsTurnedOffAndComesBackWithoutWhatWasRemoved(t *testing.T) {
	for name, err := range map[string]error{"hung": nil, "read-only": syscall.EROFS} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var disk sickDisk
			m := startMaster(t, "--default_kv_lease_ttl=1ms")
			startNode(t, disk.nodeOn(t, m.Address()))
			u := connect(t, m, Settings{})
			u.putOnSSD("kept", []byte("kept"))
			u.putOnSSD("removed", []byte("removed"))

			cure := disk.infect(t, writes, err)
			u.remove("removed")
			u.overflow("k") // the only node goes on in memory
			eventually(t, func() bool { return !slices.Contains(u.tiers("kept"), "ssd") })

			cure()
			u.putOnSSD("later", []byte("later"))
			require.False(t, u.reads("removed", nil))
			if err == nil { // a store that sees errors discards what it can
				eventually(t, func() bool { return u.reads("kept", []byte("kept")) })
			}
		})
	}
}

func TestAnSSDWhoseReadsHangIsTurnedOff(t *testing.T) {
	t.Parallel()
	var disk sickDisk
	m := startMaster(t, "--default_kv_lease_ttl=1ms")
	n := startNode(t, disk.nodeOn(t, m.Address()))
	u := connect(t, m, Settings{Env: envFor("tcp")})
	u.putOnSSD("k", []byte("value"))
	eventually(t, func() bool {
		if slices.Contains(u.tiers("k"), "memory") {
			u.overflow(time.Now().String())
		}
		return slices.Equal(u.tiers("k"), []string{"ssd"})
	})

	disk.infect(t, func(op errorfs.Op) bool { return payloadReads(op) || op.Kind == errorfs.OpStat }, nil)
	eventually(t, func() bool { // a read may end before it has reached the disk
		gets := []client.Get{{Key: "k", Into: object.Buffers{make([]byte, len("value"))}}}
		require.NoError(t, u.Get(callerWith(2*time.Second, usualTimeout), gets, client.GetOptions{}))
		require.Error(t, gets[0].Err)
		return len(u.tiers("k")) == 0
	})
	n.Close() // though a handler still hangs
}

func TestANodeStartsAndStopsWhileItsSSDHangs(t *testing.T) {
	t.Parallel()
	var disk sickDisk
	m := startMaster(t)
	config := disk.nodeOn(t, m.Address())
	cure := disk.infect(t, writes, nil)
	n := startNode(t, config)
	u := connect(t, m, Settings{})
	u.put("early", []byte("early"))

	cure()
	u.putOnSSD("late", []byte("late"))

	disk.infect(t, writes, nil)
	u.put("unwritten", []byte("unwritten"))
	n.Close()
}

func TestRemovalsDoNotCostAClosingNodeItsSharedFiles(t *testing.T) {
	t.Parallel()
	m := startMaster(t, "--root_fs_dir="+t.TempDir())
	config := node.Config{Master: wire.Endpoint{Address: m.Address()}, DiskTimeout: 5 * time.Minute}
	withSSD := config
	withSSD.SSD = &ssd.Config{Dir: t.TempDir(), QuotaBytes: 1 << 30}
	n, u := startNode(t, withSSD), connect(t, m, Settings{})
	puts := make([]client.Put, 2000) // so that the SSD is done long before the files are
	for i := range puts {
		puts[i] = client.Put{Key: fmt.Sprint(i), Value: object.Buffers{[]byte("value")}}
	}
	require.NoError(t, u.Put(nil, puts, client.PutOptions{PutOptions: wire.PutOptions{Replicas: 1}}))
	doomed, kept := puts[:1000], puts[1000:]

	var closed atomic.Bool
	go func() {
		n.Close()
		closed.Store(true)
	}()
	for i := 0; i < len(doomed) && !closed.Load(); i++ {
		u.remove(doomed[i].Key)
	}
	eventually(t, closed.Load)

	startNode(t, config)
	for _, p := range kept {
		eventually(t, func() bool { return u.reads(p.Key, []byte("value")) })
	}
}
