package core

import (
	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/mover"
	"mooncake_go/go/master/core/removals"
	"mooncake_go/go/master/core/space"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/wire"
)

// Join lets in a node that named some capabilities in its handshake. It gets no
// writes until it has listed its memory. The shell fills in Joined.Timeout.
func (c *Core) Join(now Instant, join *wire.Join, capabilities []string) (*Node, wire.Joined, error) {
	earlier := c.nodes.WithID(join.Member.ID)
	n, err := c.nodes.Join(now, join, capabilities)
	if err != nil {
		return nil, wire.Joined{}, err
	}
	c.space.NodeJoined(n)
	c.mover.NodeJoined(n)
	if earlier != nil {
		c.Leave(now, earlier) // its link is dead, though we hadn't noticed
	}
	c.gone.NodeIsHere(n)
	c.ledger.Outrank(join.Epoch)
	if n.Can(wire.CanWitness) {
		c.ledger.AddWitness(n)
	}
	if !c.config.Journaled && !c.ledger.IssuedHere(join.Forgotten) {
		c.learnHorizon(join.Forgotten)
	}
	return n, wire.Joined{
		Epoch: c.ledger.Latest().Epoch, Discard: c.ledger.BeyondHorizon(n.Synced),
		SharedDir: c.config.SharedDir, SharedID: c.nodes.SharedID(), Flushes: !c.config.NoOffload,
	}, nil
}

// Leave takes a node out of service at once, unless it has left already. Its replicas go in Sweep.
func (c *Core) Leave(now Instant, n *Node) {
	if !n.Alive() {
		return
	}
	c.failures.LostNodes++
	c.leaveUnwiped(now, n)
}

// leaveUnwiped is Leave for a node whose stamps a client may still find, and which may soon be back.
func (c *Core) leaveUnwiped(now Instant, n *Node) {
	c.expectNodesUntil = now.Add(removals.CacheExpiry)
	c.leave(now, n, false)
}

// leave is Leave. A node that has wiped its stamps need not be waited out.
func (c *Core) leave(now Instant, n *Node, wiped bool) {
	c.nodes.Leave(n, wiped)
	if !wiped || !n.Erased(n.LastErasure()) {
		c.ledger.NoteLoss(now)
	}
	c.gone.NodeLeft(now, n)
	if successor, err := c.nodes.Named(n.Member.Name); err == nil { // it came before this link timed out
		c.gone.NodeIsHere(successor)
	}
	c.space.NodeLeft(n)
	c.ledger.RemoveWitness(n)
	c.index.BeginSweep()
	if n.Lasting {
		c.unswept++
		c.announceRepairs()
	}
	c.changed = true
}

// Sweep drops the replicas of a node that has left. It is called once for each Join.
func (c *Core) Sweep(n *Node) *Call[wire.Empty] {
	var walk sweep
	return newCall(func(s *work.Step, _ *wire.Empty) (Status, error) {
		if !c.index.Empty(n.Slot) {
			if c.awaitsHeir(s.Now, n) {
				return Blocked, nil
			}
			walk.advance(s, c.index, func(id slab.ID) bool {
				s.SpendOnDrop()
				c.index.PrefetchSweep(id)
				c.index.Prune(s, id, nil)
				return true
			})
		}
		if !c.index.Empty(n.Slot) {
			return Paused, nil
		}
		c.index.EndSweep()
		c.nodes.FreeSlot(n)
		if n.Lasting {
			c.unswept--
		}
		c.announceRepairs()
		c.changed = true
		return Done, nil
	})
}

// The coldest objects of an inventory are ranked at once, since they are the next victims. Ticks do the rest.
const (
	rerankStepsPerInventory = 64
	rerankStepsPerTick      = 1024
)

// A rerank is a turn at Space.Rerank. It ends after some steps, so that it holds up no other work for long.
type rerank struct{ stepsLeft int }

func (r *rerank) advance(s *work.Step, sp *space.Space) Status {
	for r.stepsLeft > 0 && !s.Exhausted() {
		if !sp.Rerank(s) {
			r.stepsLeft = 0
		}
	}
	r.stepsLeft--
	return doneIf(r.stepsLeft <= 0)
}

// Flush answers a node's NodeStatus.Flushing. It is called once for each link on which that is set.
func (c *Core) Flush(n *Node) *Call[wire.Empty] {
	var (
		flush *mover.Flush
		walk  sweep
		found bool
	)
	return newCall(func(s *work.Step, _ *wire.Empty) (Status, error) {
		switch {
		case !n.Alive():
			return Done, nil
		case !n.MemoryListed():
			return Blocked, nil
		case flush == nil:
			flush = c.mover.NewFlush(n)
		}
		found = found || walk.advance(s, c.index, func(id slab.ID) bool {
			c.mover.Consider(flush, id)
			return true
		}) == Done
		if !found {
			return Paused, nil
		}
		status := c.mover.AdvanceFlush(s, flush)
		if status == Done {
			n.EndFlush()
		}
		return status, nil
	})
}

// expectsNodes reports whether nodes are likely to take writes soon.
func (c *Core) expectsNodes(now Instant) bool {
	for n := range c.nodes.Live {
		if !n.InventoryDone() {
			return true
		}
	}
	return now < c.expectNodesUntil
}

// TakeCommands empties a node's outbox. The message is sent even if it has no
// command, as a heartbeat, and in the frames that Frames cuts it into.
func (c *Core) TakeCommands(n *Node) wire.Commands {
	commands := n.TakeCommands()
	c.ledger.Tell(n, &commands)
	commands.Repairing = c.repairsDue()
	// During a recheck the node may have objects that it has yet to be told are removed.
	if n.Alive() && n.InventoryDone() && c.recheck == nil {
		commands.Synced, commands.OldestWrite = c.ledger.Latest(), c.oldestWrite()
	}
	return commands
}

// Frames cuts a message to a node into those that fit a frame. It needs no lock.
func Frames(commands wire.Commands) []wire.Commands { return cluster.Frames(commands) }
