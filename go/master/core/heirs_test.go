package core

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/space"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

func (w *world) addLastingNode(blocks uint64) *fake {
	f := w.addNode(blocks, wire.NodeStatus{})
	w.cutOff(f)
	f.join.Lasting = true
	w.rejoin(f)
	return f
}

// kill is cutOff, but leaves the sweep to its caller.
func (w *world) kill(f *fake) *Call[wire.Empty] {
	w.settle()
	w.hear(f, &wire.NodeReport{})
	w.Leave(w.now, f.Node)
	sweep := w.Sweep(f.Node)
	f.Node = nil
	return sweep
}

func TestAnHeirKeepsTheEntriesAndTheirRanks(t *testing.T) {
	const count = 20_000 // too many for a short search to find each one's rank
	for _, policy := range []string{"lru", "density"} {
		w := tendingWorld(t, 0, 0, func(c *Config) { c.EvictionPolicy = policy })
		n := w.addLastingNode(count)
		w.fill("k", count)
		coldestFirst := rand.New(rand.NewPCG(1, 0)).Perm(count)
		for _, i := range coldestFirst {
			w.read(fmt.Sprint("k", i), object.Memory)
		}
		changes := 0
		w.index.Listen(func(*work.Step, slab.ID, keys.Change) { changes++ })

		sweep := w.kill(n)
		require.Equal(t, Blocked, stepUntilBlocked(w, sweep))
		w.advance(time.Second)
		w.rejoin(n)
		require.Equal(t, Done, stepUntilBlocked(w, sweep))
		require.Zero(t, changes, policy)
		w.tend(time.Second, nil)
		w.audit()

		w.fill("new", 100, func(r *wire.PutStart) { r.Priority = 1 })
		require.ElementsMatch(t, coldestFirst[:100], w.having("k", count, 0), policy)
	}
}

func TestWhatEndsBeforeAnHeirComesStaysEnded(t *testing.T) {
	w := tendingWorld(t, 0, 0, nil)
	n := w.addLastingNode(10)
	for _, key := range []string{"kept", "asked for", "removed", "replaced", "prefix/k"} {
		w.mustPut(key)
	}
	w.mustPut("of a tenant", of("emptied"))
	w.mustPut("expired", func(r *wire.PutStart) { r.TTL = time.Second })
	w.addNode(10, wire.NodeStatus{})

	sweep := w.kill(n)
	require.False(t, w.has("asked for"), "its node is gone, though its entry was not")
	w.remove("removed")
	w.mustPut("replaced", upsert)
	run(w, w.removePrefix(object.DefaultTenant, "prefix/"))
	run(w, w.RemoveAll("emptied"))
	w.now = w.now.Add(1500 * time.Millisecond)
	w.rejoin(n)
	run(w, sweep)
	w.settle()

	holders := map[string][]string{}
	for id := range w.index.All() {
		holders[w.index.Key(id)] = w.holders(w.index.Key(id))
	}
	require.Equal(t, map[string][]string{"kept": {"n1"}, "asked for": {"n1"}, "replaced": {"n2"}}, holders)
	w.audit()
}

func TestTheWaitForAnHeirEnds(t *testing.T) {
	for name, c := range map[string]struct {
		lasting, heirLists bool
		wait               time.Duration
	}{
		"memory that goes with its node": {false, true, 0},
		"no heir":                        {true, false, HeirWait},
		"an heir that is slow":           {true, true, MaxHeirWait},
	} {
		w := tendingWorld(t, 0, 0, nil)
		n := w.addLastingNode(10)
		w.cutOff(n)
		n.join.Lasting = c.lasting
		w.rejoin(n)
		w.fill("k", 10)

		sweep := w.kill(n)
		if c.heirLists {
			w.connect(n)
		}
		if c.wait > 0 {
			w.advance(c.wait - 1)
			require.Equal(t, Blocked, stepUntilBlocked(w, sweep), name)
			w.advance(1)
		}
		require.Equal(t, Done, stepUntilBlocked(w, sweep), name)
		require.Zero(t, w.index.Len(), name)
	}
}

func TestTheReplicaOfALostNodeIsNoSpare(t *testing.T) {
	w := tendingWorld(t, 0, 0, nil)
	n := w.addLastingNode(10)
	w.addNode(10, withSSD)
	w.fill("k", 10, replicas(2))
	sweep := w.kill(n)

	w.fill("new", 5)
	require.Zero(t, w.Stats().Evicted[object.Normal][space.SpareReplica])
	w.advance(HeirWait)
	run(w, sweep)
	w.settle()
	require.Empty(t, w.having("k", 10, 0))
	w.audit()
}

func TestNoPutWaitsForAnHeir(t *testing.T) {
	w := tendingWorld(t, 0, 0, func(c *Config) { c.SharedDir = "/shared" })
	n := w.addLastingNode(10)
	n.status = shares
	n.hung[object.DFS] = true
	w.hear(n, &wire.NodeReport{})
	batch, code := w.start("k", func(r *wire.PutStart) { r.DFSReplicas = 1 })
	require.Equal(t, object.OK, code)
	barrier := run(w, w.EndPut(batch, w.write(batch))).Barrier
	require.False(t, w.passed(barrier))

	w.kill(n)
	w.advance(TickInterval)
	require.True(t, w.passed(barrier))
}

func TestANodeThatIsToStopEndsTheWaitForAnHeir(t *testing.T) {
	w := tendingWorld(t, 0, 0, nil)
	n, stopping := w.addLastingNode(10), w.addNode(10, wire.NodeStatus{})
	w.fill("k", 10, replicas(2), hardPin)
	w.addNode(10, wire.NodeStatus{}).sureFetches = true
	sweep := w.kill(n)
	require.Equal(t, Blocked, stepUntilBlocked(w, sweep))
	require.True(t, w.TakeCommands(stopping.Node).Repairing)

	stopping.status.Retiring = true
	w.hear(stopping, &wire.NodeReport{})
	require.Equal(t, Done, stepUntilBlocked(w, sweep))
	w.tend(time.Second, nil)
	require.Len(t, w.having("k", 10, 2), 10)
	require.False(t, w.TakeCommands(stopping.Node).Repairing)
}

func TestAnHeirCausesNoCopying(t *testing.T) {
	for _, counted := range []bool{true, false} {
		w := tendingWorld(t, 0, 0, nil)
		n := w.addLastingNode(100)
		w.fill("once", 10)
		w.addNode(100, wire.NodeStatus{})
		w.fill("twice", 10, replicas(2))
		w.addNode(100, wire.NodeStatus{})
		for _, e := range w.index.All() {
			if !counted { // as release 0.1 wrote them
				e.Replicas = 0
			}
		}

		sweep := w.kill(n)
		w.rejoin(n)
		run(w, sweep)
		w.tend(time.Minute, nil)
		require.Zero(t, w.copies())
		require.Len(t, w.having("once", 10, 1), 10)
		require.Len(t, w.having("twice", 10, 2), 10)
		w.audit()
	}
}
