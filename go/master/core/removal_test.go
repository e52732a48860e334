package core

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"mooncake_go/go/master/core/removals"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

func TestARemovalWaitsForAHolderWhileItAnswers(t *testing.T) {
	w := newWorld(t, nil)
	n := w.addNode(2, wire.NodeStatus{})
	w.fill("k", 2)
	barrier := w.remove("k0")
	require.False(t, w.passed(barrier))
	w.settle()
	require.True(t, w.passed(barrier))

	barrier = w.remove("k1")
	w.advance(2 * cacheExpiry)
	w.hear(n, &wire.NodeReport{})
	require.False(t, w.passed(barrier), "the node is slow, not silent")
	w.advance(cacheExpiry)
	require.True(t, w.passed(barrier))
}

func TestARemovalWaitsForAPastHolderWhileItsLocationMayBeCached(t *testing.T) {
	for name, lose := range map[string]func(*world, *fake){
		"evicted":   func(w *world, _ *fake) { w.mustPut("another") },
		"node lost": (*world).cutOff,
	} {
		w := newWorld(t, nil)
		n := w.addNode(1, wire.NodeStatus{})
		w.mustPut("k")
		w.advance(time.Minute)
		w.peek("k")
		lose(w, n)
		require.False(t, w.has("k"))
		require.True(t, w.passed(w.remove("unrelated")), name)
		barrier, all := w.remove("k"), run(w, w.RemoveAll(object.DefaultTenant)).Barrier
		w.advance(cacheExpiry - 1)
		require.False(t, w.passed(barrier) || w.passed(all), name)
		w.advance(1)
		require.True(t, w.passed(barrier) && w.passed(all), name)
	}
}

func TestANodeIsAskedToAcknowledgeAnEvictionOnlyIfARemovalMayAwaitItOrItIsIdle(t *testing.T) {
	w := newWorld(t, nil)
	n := w.addNode(1, wire.NodeStatus{})
	evictUnread := func(key string) {
		w.advance(time.Minute)
		w.mustPut(key)
		w.execute(n)
		require.NotZero(t, n.ErasureBacklog())
	}
	w.mustPut("first")
	evictUnread("second")
	w.execute(n) // a heartbeat
	require.Zero(t, n.ErasureBacklog())

	evictUnread("read")
	w.peek("read")
	w.mustPut("fourth")
	w.execute(n)
	require.Zero(t, n.ErasureBacklog(), "its location may be cached")

	evictUnread("fifth")
	barrier := run(w, w.RemoveAll("another tenant")).Barrier
	require.True(t, n.Urgent())
	w.mustPut("sixth") // so that the node isn't idle
	w.execute(n)
	require.True(t, w.passed(barrier))
}

func TestASlowNodeHoldsUpOnlyTheRemovalsOfItsOwnKeys(t *testing.T) {
	w := newWorld(t, nil)
	slow, sound := w.addNode(10, withSSD), w.addNode(10, wire.NodeStatus{})
	w.mustPut("there", on("n1"))
	w.mustPut("here", on("n2"))
	w.settle()
	w.peek("there")
	stuck := w.remove("there")
	w.TakeCommands(slow.Node)

	require.True(t, w.passed(w.remove("never stored")))
	batch, _ := w.start("here", upsert, on("n2"))
	replaced := run(w, w.EndPut(batch, w.write(batch))).Barrier
	require.False(t, w.passed(replaced))
	w.settle(sound)
	require.True(t, w.passed(replaced))
	require.False(t, w.passed(stuck))
}

func TestARemovalWithNoKeeperOutwaitsCachedLocationsOfTheFile(t *testing.T) {
	w := newWorld(t, func(c *Config) { c.SharedDir = "/shared" })
	n := w.addNode(10, shares)
	w.mustPut("k")
	w.settle()
	w.cutOff(n)
	w.advance(time.Minute)
	w.peek("k")
	barrier := w.remove("k")
	require.False(t, w.passed(barrier))
	w.advance(cacheExpiry)
	require.True(t, w.passed(barrier))
}

// fillInBatches stores many one-byte objects quickly.
func (w *world) fillInBatches(count int, options ...option) {
	for stored := 0; stored < count; stored += wire.MaxFrameKeys {
		request := putOf("", options...)
		request.Keys, request.Sizes = nil, nil
		for i := stored; i < min(stored+wire.MaxFrameKeys, count); i++ {
			request.Keys, request.Sizes = append(request.Keys, fmt.Sprint("k", i)), append(request.Sizes, 1)
		}
		batch := run(w, w.StartPut(request)).Batch
		run(w, w.EndPut(batch, w.write(batch)))
	}
	w.settle()
}

func TestARemovalOfManyKeysIsBoundedWorkForTheMasterAndTheNode(t *testing.T) {
	const count = MaxErasureBacklog + 10_000
	for name, begin := range map[string]func(*world) *Call[Outcome]{
		"all":     func(w *world) *Call[Outcome] { return w.RemoveAll(object.DefaultTenant) },
		"regex":   func(w *world) *Call[Outcome] { return w.RemoveMatching(object.DefaultTenant, "k", true) },
		"prefix":  func(w *world) *Call[Outcome] { return w.RemoveSelected(prefixed("k")) },
		"session": func(w *world) *Call[Outcome] { return w.RemoveSelected(ofSession("chat")) },
	} {
		w := newWorld(t, nil)
		n := w.addNode(count, wire.NodeStatus{})
		w.fillInBatches(count, inSession("chat"))
		call := begin(w)
		for status := Paused; status == Paused; {
			before := n.ErasureBacklog()
			status = call.Step(w.now)
			require.LessOrEqual(t, n.ErasureBacklog()-before, uint64(work.StepBudget))
		}
		require.EqualValues(t, MaxErasureBacklog, n.ErasureBacklog(), name)
		w.settle()
		require.EqualValues(t, count, run(w, call).Count)
		w.settle()
		require.True(t, w.passed(call.Result.Barrier))
		w.audit()
	}
}

func TestAPurgeReachesTenantsThatTheMasterHasNotMet(t *testing.T) {
	w := newWorld(t, nil)
	away := w.addNode(8, withSSD)
	w.mustPut("k", of("unmet"))
	w.settle()
	w.succeed(w.journal())
	run(w, w.Purge())
	w.rejoin(away)
	require.Zero(t, w.Stats().Objects)
}

// withWitnesses has a node that is away with the keys "gone" and "kept", and one that is there.
func withWitnesses(t *testing.T) (w *world, away, witness *fake) {
	w = newWorld(t, nil)
	w.capabilities = []string{wire.CanWitness}
	away = w.addNode(8, withSSD)
	w.mustPut("gone", inSession("chat"))
	w.mustPut("kept")
	w.settle()
	w.cutOff(away)
	w.advance(time.Minute)
	return w, away, w.addNode(8, wire.NodeStatus{})
}

func TestEveryKindOfRemovalOutlivesABareMasterWhileAWitnessLives(t *testing.T) {
	for name, remove := range everyRemoval {
		for _, witnessIsLate := range []bool{false, true} {
			t.Run(fmt.Sprint(name, witnessIsLate), func(t *testing.T) {
				w, away, witness := withWitnesses(t)
				remove(w)
				w.settle()

				// The second master hands it on to a witness that the first never met.
				w.succeed(nil)
				w.rejoin(witness)
				witness = w.addNode(8, wire.NodeStatus{})
				w.settle()

				w.succeed(nil)
				if witnessIsLate {
					w.rejoin(away)
					w.rejoin(witness)
				} else {
					w.rejoin(witness)
					w.rejoin(away)
				}
				require.False(t, w.has("gone"))
				w.mustPut("gone")
				w.advance(TickInterval)
				require.True(t, w.has("gone"))
				require.Equal(t, name != "all" && name != "purge", w.has("kept"))
				w.settle()
				w.audit()
			})
		}
	}
}

func TestABareMasterAnswersARemovalOnceAWitnessHasIt(t *testing.T) {
	w, _, witness := withWitnesses(t)
	w.settle()
	barrier := w.remove("gone")
	require.False(t, w.passed(barrier))
	require.True(t, witness.Urgent())
	w.settle()
	require.True(t, w.passed(barrier))

	barrier = w.remove("kept")
	w.advance(cacheExpiry)
	require.True(t, w.passed(barrier), "a silent witness is waited for no longer than a silent holder")
}

func TestABareMasterHoldsBackOldObjectsUntilWitnessesHaveHadTimeToRejoin(t *testing.T) {
	w, away, witness := withWitnesses(t)
	w.remove("gone")
	w.settle()
	w.config.Successor = true
	w.succeed(nil)
	w.connect(away)
	listing := w.ApplyReport(away.Node, away.inventory(object.Memory))
	require.Equal(t, Blocked, listing.Step(w.now))
	require.False(t, w.has("gone"))
	w.rejoin(witness)
	w.advance(WitnessWait)
	run(w, listing)
	require.Equal(t, []bool{false, true}, []bool{w.has("gone"), w.has("kept")})
}

func TestABareMasterEndsNoValueBeforeWitnessesCouldRaiseItsEpoch(t *testing.T) {
	w, _, _ := withWitnesses(t)
	w.config.Successor = true
	w.succeed(nil)
	issued := w.ledger.Latest()
	for _, call := range []*Call[Outcome]{
		w.Remove(&wire.Remove{Tenant: object.DefaultTenant, Keys: []string{"gone"}}),
		w.RemoveAll(object.DefaultTenant),
		w.RemoveMatching(object.DefaultTenant, "^g", true),
	} {
		require.Equal(t, Blocked, call.Step(w.now))
	}
	require.Equal(t, issued, w.ledger.Latest())
}

func TestTombstonesGoToOnlyAFewWitnesses(t *testing.T) {
	w := newWorld(t, nil)
	w.capabilities = []string{wire.CanWitness}
	for range 3 * removals.MaxKeyWitnesses {
		w.addNode(1, wire.NodeStatus{})
	}
	told := func() (nodes int) {
		w.settle()
		for _, f := range w.fakes {
			nodes += min(len(f.witnessed), 1)
		}
		return nodes
	}
	w.remove("k")
	require.Equal(t, removals.MaxKeyWitnesses, told())
	w.cutOff(w.fakes[0])
	require.Equal(t, removals.MaxKeyWitnesses+1, told(), "another takes the place of one that is lost")
	run(w, w.RemoveAll(object.DefaultTenant))
	require.Equal(t, len(w.fakes), told())
}

func TestAnInventoryNeverListsWhatItHasJustHadErased(t *testing.T) {
	w := newWorld(t, nil)
	away := w.addNode(8, withSSD)
	w.mustPut("k")
	w.settle()
	w.cutOff(away)
	other := w.addNode(8, wire.NodeStatus{})
	w.mustPut("k")

	w.connect(away)
	memory, ssd := away.inventory(object.Memory), away.inventory(object.SSD)
	w.hear(away, memory) // refused, as the key has a newer version
	w.cutOff(other)
	ssd.InventoryDone = true
	w.hear(away, ssd)
	require.False(t, w.has("k"))
	w.settle()
	w.audit()
}

// Nodes outlive masters, so later releases read the records that this one writes.
func TestAGoldenRemovalRecordIsStillRead(t *testing.T) {
	data, err := os.ReadFile("../../../tests/golden/removal-record.msgpack")
	require.NoError(t, err)
	record, err := removals.ParseRecord(data)
	require.NoError(t, err)
	at := func(counter uint64) object.Version { return object.Version{Epoch: 7, Counter: counter} }
	require.Equal(t, removals.Record{
		Horizon:    at(1),
		Floors:     []removals.TenantFloor{{Tenant: "t", Floor: removals.Floor{Mark: at(2), Recorded: at(3), At: 9}}},
		Patterns:   []removals.PatternRecord{{Tenant: "t", Expression: "^a", Mark: at(4), Recorded: at(5), At: 9}},
		Tombstones: []removals.Tombstone{{Hash: 0xfeed, Mark: at(6), Recorded: at(7), At: 9}},
	}, record)
}

func TestARecordThatCannotBeReadCostsTheObjectsThatItMayHaveRemoved(t *testing.T) {
	w, away, witness := withWitnesses(t)
	w.remove("gone")
	w.mustPut("later")
	w.settle()
	witness.witnessed[0].Data = []byte("\xdd\xff\xff\xff\xff")
	w.succeed(nil)
	w.rejoin(witness)
	require.True(t, w.rejoin(away))
	require.True(t, w.has("later"))
}

func TestARemovalOutwaitsCachedLocationsOfAFileWhoseKeeperStopsBeforeDeletingIt(t *testing.T) {
	w := newWorld(t, func(c *Config) { c.SharedDir = "/shared" })
	keeper := w.addNode(1, shares)
	w.mustPut("k")
	w.settle()
	require.Contains(t, w.tiers("k"), "dfs")
	w.peek("k")
	barrier := w.remove("k")

	w.hear(keeper, &wire.NodeReport{Leaving: true}) // the order has not reached it
	again, all := w.remove("k"), run(w, w.RemoveAll(object.DefaultTenant)).Barrier
	w.advance(cacheExpiry - 1)
	require.False(t, w.passed(barrier) || w.passed(again) || w.passed(all))
	w.advance(1)
	require.True(t, w.passed(barrier) && w.passed(again) && w.passed(all))
}
