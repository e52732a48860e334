package core

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/master/core/mover"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

const repairDelay = 10 * time.Second

func tendingWorld(t *testing.T, nodes int, blocks uint64, edit func(*Config)) *world {
	w := newWorld(t, func(c *Config) {
		c.LeaseTTL, c.RepairDelay = time.Millisecond, repairDelay
		c.HotCopies = mover.HotCopies{Mode: mover.Enforce, Window: 10 * time.Second, MinReadsPerSecond: 0.8, MaxReplicas: 8}
		if edit != nil {
			edit(c)
		}
	})
	for range nodes {
		w.addNode(blocks, wire.NodeStatus{})
	}
	return w
}

// tend lets time pass as a shell would, and calls load, if set, ten times a second.
func (w *world) tend(duration time.Duration, load func()) {
	for range duration / (100 * time.Millisecond) {
		if load != nil {
			load()
		}
		w.advance(100 * time.Millisecond)
		for range 4 {
			stepUntilBlocked(w, w.Repair())
			stepUntilBlocked(w, w.Spread())
			w.settle()
		}
	}
}

func (w *world) copies() (ordered uint64) {
	for _, count := range w.Stats().Mover.Copies[object.Memory] {
		ordered += count
	}
	return ordered
}

// having returns the numbers of the keys, of those that fill has made, that have so many replicas.
func (w *world) having(prefix string, count, replicas int) (numbers []int) {
	for i := range count {
		if len(w.holders(fmt.Sprint(prefix, i))) == replicas {
			numbers = append(numbers, i)
		}
	}
	return numbers
}

func TestLostReplicasAreMadeAgainAfterTheDelay(t *testing.T) {
	w := tendingWorld(t, 3, 100, nil)
	w.fill("two", 60, replicas(2))
	w.fill("one", 10, on("n2"))
	w.settle()
	w.cutOff(w.fakes[0])
	short := w.Stats().Short
	require.Positive(t, short)
	w.tend(repairDelay-time.Second, nil)
	require.Zero(t, w.copies())
	w.tend(15*time.Second, nil)
	require.Len(t, w.having("two", 60, 2), 60)
	require.Len(t, w.having("one", 10, 1), 10)
	require.Equal(t, []uint64{0, short}, []uint64{w.Stats().Short, w.Stats().Mover.Repairs})
	w.audit()
}

func TestANodeThatReturnsPromptlyCausesNoCopying(t *testing.T) {
	w := tendingWorld(t, 3, 100, nil)
	w.fill("k", 60, replicas(2))
	w.settle()
	for _, f := range w.fakes {
		w.cutOff(f)
		w.tend(repairDelay-time.Second, nil)
		w.connect(f)
		w.tend(5*time.Second, nil) // its inventory is slow
		report := f.inventory(object.Memory)
		report.InventoryDone = true
		w.hear(f, report)
		w.tend(time.Second, nil)
	}
	w.tend(time.Minute, nil)
	require.Zero(t, w.copies())
	require.Zero(t, w.Stats().Short)
}

func TestANodeThatReturnsEmptyIsFilledAtOnce(t *testing.T) {
	w := tendingWorld(t, 2, 100, nil)
	w.fill("k", 4, replicas(2))
	w.settle()
	w.cutOff(w.fakes[0])
	w.mustPut("k4", replicas(2))
	w.settle()
	require.True(t, w.TakeCommands(w.fakes[1].Node).Repairing)
	clear(w.fakes[0].held[object.Memory])
	w.rejoin(w.fakes[0])
	w.tend(5*time.Second, nil)
	require.Len(t, w.having("k", 5, 2), 5)
	require.False(t, w.TakeCommands(w.fakes[1].Node).Repairing)
}

func TestANewMasterKnowsHowManyReplicasWereAskedFor(t *testing.T) {
	w := tendingWorld(t, 3, 100, nil)
	w.fill("k", 30, replicas(2))
	w.settle()
	config := w.config
	config.Successor, config.Journaled = true, true
	w.restart(config)
	w.rejoin(w.fakes[1])
	w.rejoin(w.fakes[2])
	w.tend(repairDelay-time.Second, nil)
	require.Zero(t, w.copies())
	w.tend(15*time.Second, nil)
	require.Len(t, w.having("k", 30, 2), 30)
}

func TestAnEvictedReplicaIsNotRepaired(t *testing.T) {
	w := tendingWorld(t, 2, 20, nil)
	w.fill("k", 20, replicas(2))
	w.fill("other", 5)
	w.tend(time.Minute, nil)
	require.Zero(t, w.copies())
	require.Zero(t, w.Stats().Short)
}

func TestARepairDisplacesOnlyWhatIsColder(t *testing.T) {
	w := tendingWorld(t, 3, 20, nil)
	w.fill("cold", 10, replicas(2), func(r *wire.PutStart) { r.Preferred = []string{"n1", "n2"} })
	w.fill("warm", 20, on("n3"))
	w.fill("hot", 5, replicas(2), func(r *wire.PutStart) { r.Preferred = []string{"n1", "n2"} })
	w.settle()
	w.cutOff(w.fakes[0])
	w.tend(time.Minute, nil)
	require.Len(t, w.having("hot", 5, 2), 5)
	require.Len(t, w.having("warm", 20, 1), 15)
	require.Len(t, w.having("cold", 10, 1), 10)
	require.Zero(t, w.Stats().Short)
	w.audit()
}

func TestCopiesKeepToTheBandwidthAndYieldToRequests(t *testing.T) {
	const perSecond, seconds = 40, 5
	copiesUnder := func(readsPerSecond int) uint64 {
		w := tendingWorld(t, 2, 1000, func(c *Config) { c.Bandwidth, c.HotCopies.Mode = perSecond*block, mover.Off })
		w.fill("k", 500, replicas(2))
		w.tend(2*time.Second, nil)
		w.cutOff(w.fakes[0])
		clear(w.fakes[0].held[object.Memory])
		w.rejoin(w.fakes[0])
		w.tend(seconds*time.Second, func() {
			for range readsPerSecond / 10 {
				w.read("k0", object.Memory)
			}
		})
		return w.copies()
	}
	require.InEpsilon(t, perSecond*seconds, copiesUnder(0), 0.1)
	require.InEpsilon(t, perSecond*seconds/8, copiesUnder(10*perSecond), 0.3)
}

func (w *world) readEach(prefix string, count int) func() {
	return func() {
		for i := range count {
			w.read(fmt.Sprint(prefix, i), object.Memory)
		}
	}
}

func TestAHotKeyGetsCopiesThatGoWhenItCools(t *testing.T) {
	for _, asked := range []uint32{1, 2} {
		w := tendingWorld(t, 4, 100, nil)
		w.fill("k", 1, replicas(asked))
		before := w.holders("k0")
		w.tend(3*time.Second, w.readEach("k", 1))
		require.Len(t, w.holders("k0"), 4)
		copies := w.copies()
		w.tend(time.Minute, w.readEach("k", 1))
		require.Equal(t, copies, w.copies(), "they stay while it is hot")
		w.tend(12*time.Second, nil)
		require.ElementsMatch(t, before, w.holders("k0"))
		require.Zero(t, w.Stats().Hot)
		w.audit()
	}
}

func TestAPrefixOnOneNodeIsSpreadWithinAnEighthOfThePool(t *testing.T) {
	w := tendingWorld(t, 4, 120, nil)
	w.fill("k", 100, on("n1"))
	w.tend(5*time.Second, w.readEach("k", 100))
	require.Equal(t, uint64(60*block), w.Stats().Hot.Bytes)
	require.Equal(t, uint64(160*block), w.Stats().Used[object.Memory])
}

func TestWhatMakesNoHotCopies(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*Config)
		keys int
		hot  uint64
	}{
		"an even load":   {nil, 12, 0},
		"a light load":   {func(c *Config) { c.HotCopies.LightLoad = 1 << 20 }, 1, 0},
		"too few reads":  {func(c *Config) { c.HotCopies.MinReadsPerSecond = 20 }, 1, 0},
		"the mode off":   {func(c *Config) { c.HotCopies.Mode = mover.Off }, 1, 0},
		"only observing": {func(c *Config) { c.HotCopies.Mode = mover.Observe }, 1, 1},
	} {
		w := tendingWorld(t, 4, 100, c.edit)
		for i := range c.keys {
			w.mustPut(fmt.Sprint("k", i), on(fmt.Sprint("n", 1+i%4)))
		}
		w.tend(30*time.Second, w.readEach("k", c.keys))
		require.Zero(t, w.copies(), name)
		require.Equal(t, c.hot, w.Stats().Hot.Objects, name)
	}
}

func (w *world) drain(request DrainRequest) (mover.Progress, error) {
	request.Concurrency = 4
	d, err := w.StartDrain(w.now, &request)
	require.NoError(w.t, err)
	call := w.RunDrain(d)
	for stepUntilBlocked(w, call) != Done {
		w.settle()
		w.advance(50 * time.Millisecond)
	}
	w.settle()
	return w.DrainProgress(d), call.Err
}

func TestADrainLosesOnlyTheCapacityThatLeavesAndTheColdest(t *testing.T) {
	for _, policy := range []string{"lru", "density"} {
		w := tendingWorld(t, 4, 100, func(c *Config) { c.EvictionPolicy = policy })
		w.fill("k", 400)
		w.readEach("k", 50)()
		progress, err := w.drain(DrainRequest{Segments: []string{"n1"}})
		require.NoError(t, err)
		lost := w.having("k", 400, 0)
		require.Equal(t, []int{100, 50, 149}, []int{len(lost), slices.Min(lost), slices.Max(lost)}, policy)
		require.Equal(t, []uint64{100 * block, 0}, []uint64{progress.Evicted, progress.Left})
		w.audit()

		w.fill("new", 100)
		require.Equal(t, 249, slices.Max(w.having("k", 400, 0)), "%s: what has moved has lost its rank", policy)
	}
}

func TestADrainIntoTargetsEvictsOnNoOtherNode(t *testing.T) {
	w := tendingWorld(t, 3, 50, nil)
	for _, name := range []string{"n3", "n2", "n1"} {
		w.fill(name, 50, on(name))
	}
	_, err := w.drain(DrainRequest{Segments: []string{"n1"}, Targets: []string{"n2"}})
	require.NoError(t, err)
	require.Len(t, w.having("n1", 50, 1), 50)
	require.Len(t, w.having("n3", 50, 1), 50)
}

func TestADrainMakesNoRoomForReplicasThatNoNodeCanTake(t *testing.T) {
	w := tendingWorld(t, 2, 50, nil)
	w.fill("k", 50, replicas(2))
	_, err := w.drain(DrainRequest{Segments: []string{"n1"}})
	require.NoError(t, err)
	require.Len(t, w.having("k", 50, 1), 50)

	reopened, err := w.UndoDrain(w.now, "n1")
	require.NoError(t, err)
	require.Equal(t, []string{"n1"}, reopened)
	w.tend(15*time.Second, nil)
	require.Len(t, w.having("k", 50, 2), 50)
}

func TestADrainThatCannotSucceedLosesNothing(t *testing.T) {
	w := tendingWorld(t, 1, 50, nil)
	w.fill("k", 50, hardPin)
	_, err := w.drain(DrainRequest{Segments: []string{"n1"}})
	require.ErrorIs(t, err, object.NoSpace)
	require.True(t, w.fakes[0].Writable())

	w.addNode(20, wire.NodeStatus{})
	_, err = w.drain(DrainRequest{Segments: []string{"n1"}})
	require.ErrorIs(t, err, object.NoSpace)
	require.Len(t, w.having("k", 50, 1), 50)
}

func TestADrainWaitsForAllThatItsNodeHasYetToList(t *testing.T) {
	w := tendingWorld(t, 0, 0, nil)
	source := w.addNode(20, withSSD)
	for i := range 50 {
		w.mustPut(fmt.Sprint("k", i))
		w.settle()
	}
	w.addNode(50, withSSD)
	w.cutOff(source)
	w.connect(source)
	memory, disk := source.inventory(object.Memory), source.inventory(object.SSD)
	memory.TakesWrites, disk.InventoryDone = true, true

	d, err := w.StartDrain(w.now, &DrainRequest{Segments: []string{"n1"}, Concurrency: 4})
	require.NoError(t, err)
	call := w.RunDrain(d)
	ends := func() bool {
		for range 200 {
			if stepUntilBlocked(w, call) == Done {
				return true
			}
			w.settle()
			w.advance(50 * time.Millisecond)
		}
		return false
	}
	require.False(t, ends())
	w.hear(source, memory)
	require.False(t, ends())
	w.hear(source, disk)
	require.True(t, ends())
	require.NoError(t, call.Err)

	w.cutOff(source)
	require.Empty(t, w.having("k", 50, 0))
}

func TestDrainsOfANodeWithAnSSD(t *testing.T) {
	ssd := wire.NodeStatus{SSDCapacity: 1 << 30}
	for name, c := range map[string]struct {
		memoryOnly bool
		target     wire.NodeStatus
		kept       int
	}{
		"memory alone":          {true, wire.NodeStatus{}, 200},
		"to another SSD":        {false, ssd, 200},
		"to a node with no SSD": {false, wire.NodeStatus{}, 20},
	} {
		w := tendingWorld(t, 0, 0, nil)
		source := w.addNode(20, ssd)
		for i := range 200 {
			w.mustPut(fmt.Sprint("k", i))
			w.settle()
		}
		w.addNode(50, c.target)
		w.fill("own", 30, on("n2"))
		_, err := w.drain(DrainRequest{Segments: []string{"n1"}, MemoryOnly: c.memoryOnly})
		require.NoError(t, err, name)
		require.Len(t, w.having("k", 200, 0), 200-c.kept, name)
		require.Equal(t, c.memoryOnly, len(source.held[object.SSD]) == 200, name)
		require.True(t, w.Stats().Nodes[0].Idle, name)
		for i := 180; i < 200; i++ {
			require.Equal(t, "n2", w.holders(fmt.Sprint("k", i))[0], name)
		}
		inMemory := 0
		for i := range 30 {
			if slices.Contains(w.tiers(fmt.Sprint("own", i)), "memory") {
				inMemory++
			}
		}
		require.GreaterOrEqual(t, inMemory, 22, "%s: objects from the SSD have flushed memory", name)
		w.audit()
	}
}
