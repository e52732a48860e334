package memfiles

import (
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"mooncake_go/go/protocol/object"
	"mooncake_go/go/storage/pagefile/pagetest"
	"mooncake_go/go/storage/segment"
)

var kills = flag.Int("kills", 40, "how many times a process is killed")

// victimVariable has the directory in which TestVictim works until it is killed.
const victimVariable = "MEMFILES_TEST_VICTIM"

// The stages of an object, which a victim notes before and after each change.
const (
	unborn = iota
	adding
	added
	freeing
	freed
)

// A diary is shared with the victims. It has objects by number.
type diary struct {
	last    atomic.Uint64
	objects [1 << 22]struct{ stage, stamp atomic.Uint64 }
}

func openDiary(t *testing.T, dir string) *diary {
	f, err := os.OpenFile(filepath.Join(dir, "diary"), os.O_RDWR|os.O_CREATE, 0o600)
	require.NoError(t, err)
	defer f.Close()
	const size = unsafe.Sizeof(diary{})
	require.NoError(t, f.Truncate(int64(size)))
	memory, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	return (*diary)(unsafe.Pointer(&memory[0]))
}

func TestVictim(t *testing.T) {
	dir := os.Getenv(victimVariable)
	if dir == "" {
		t.Skip("TestKills runs this")
	}
	d := openDiary(t, dir)
	m, left := mustOpen(t, dir)
	if !m.EarlierClients() {
		for _, stamp := range left.Unfinished {
			m.Free(stamp)
		}
	}
	var live []uint64
	for o := range left.Objects {
		live = append(live, o.Version.Counter)
	}
	for random := rand.New(rand.NewPCG(d.last.Load(), 0)); ; {
		n, size := d.last.Add(1), 1+random.Uint64N(1<<random.IntN(15))
		stamp, ok := m.Allocate(size)
		if ok {
			d.objects[n].stamp.Store(uint64(stamp))
			fill(m.View, stamp, n, size)
			d.objects[n].stage.Store(adding)
			m.Add(stamp, pagetest.Meta(n, size, 0))
			d.objects[n].stage.Store(added)
			live = append(live, n)
		}
		if len(live) > 0 && (!ok || random.IntN(3) == 0) {
			i := random.IntN(len(live))
			o := &d.objects[live[i]]
			o.stage.Store(freeing)
			m.Free(object.Stamp(o.stamp.Load()))
			o.stage.Store(freed)
			live[i], live = live[len(live)-1], live[:len(live)-1]
		}
		m.SetSynced(pagetest.Version(n))
		if n%64 == 0 {
			m.Witness(removal(n, random.IntN(32<<10)))
			m.Scrub(func() bool { return false })
		}
	}
}

// stall opens a write as a client would, and returns what makes it at last.
func stall(t *testing.T, m *Memory) (resume func()) {
	const size = 4 << 10
	stamp, ok := m.Allocate(size)
	if !ok {
		return func() {}
	}
	share, err := m.Share()
	require.NoError(t, err)
	defer share.Close()
	view, err := segment.Attach(share.TableFD, share.PayloadFD)
	require.NoError(t, err)
	allocation, _ := view.Find(stamp, size)
	pieces, _ := allocation.Append(nil, object.Range{Length: size})
	return func() {
		cursor := pieces.Cursor()
		cursor.Fill(pagetest.Payload(0, size))
		view.Close()
	}
}

// A process that does nothing but change the files is killed between any two stores.
func TestKills(t *testing.T) {
	dir, log, random := pagetest.MemoryDir(t), captureLog(t), rand.New(rand.NewPCG(1, 0))
	d, resume := openDiary(t, dir), func() {}
	for range *kills {
		first := d.last.Load()
		victim := exec.Command(os.Args[0], "-test.run=^TestVictim$")
		victim.Env = append(os.Environ(), victimVariable+"="+dir)
		victim.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		require.NoError(t, victim.Start())
		work := 2 + random.Uint64N(500)
		require.Eventually(t, func() bool { return d.last.Load() > first+work }, time.Minute, 100*time.Microsecond)
		require.NoError(t, victim.Process.Kill())
		require.ErrorContains(t, victim.Wait(), "killed")
		resume()

		m, left := mustOpen(t, dir)
		require.NotContains(t, log.String(), "WARN")
		require.LessOrEqual(t, d.last.Load()-1, left.Synced.Counter)
		stamps := held(t, m, left)
		require.Len(t, stamps, left.Len(), "a kill has left an object that fails its checksums")
		for n := range d.last.Load() + 1 {
			o := &d.objects[n]
			stamp, there := stamps[n]
			switch stage := o.stage.Load(); {
			case there && (stage == unborn || stage == freed || uint64(stamp) != o.stamp.Load()):
				t.Fatalf("object %d is there with stamp %d, at stage %d", n, stamp, stage)
			case there:
				o.stage.Store(added)
			case stage == added:
				t.Fatalf("object %d is lost", n)
			default:
				o.stage.Store(freed)
			}
		}
		resume = func() {}
		if random.IntN(2) == 0 {
			resume = stall(t, m)
		}
		m.Close()
	}
	resume()

	seen := map[uint64]bool{}
	for n := range d.last.Load() + 1 {
		stamp := d.objects[n].stamp.Load()
		require.False(t, stamp != 0 && seen[stamp], "stamp %d was given out twice", stamp)
		seen[stamp] = true
	}
	t.Logf("%d kills in %d writes", *kills, len(seen))
}
