package core

import (
	"slices"

	"mooncake_go/go/internal/failpoint"
	"mooncake_go/go/internal/index"
	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/mover"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// ApplyReport takes in what has happened at a node. An error ends the node's link.
func (c *Core) ApplyReport(n *Node, report *wire.NodeReport) *Call[wire.Empty] {
	if len(report.Changes) != len(report.Metas) {
		err := wire.Malformed("it has %d changes and %d descriptions", len(report.Changes), len(report.Metas))
		return refused[wire.Empty](err)
	}
	records, next, begun, applied := report.Removals, 0, false, false
	var turn rerank
	var block metaBlock
	followUp := func(s *work.Step) Status { return doneIf(turn.advance(s, c.space) == Done && c.mover.Promote(s)) }
	return newCall(func(s *work.Step, _ *wire.Empty) (Status, error) {
		if applied {
			return followUp(s), nil
		}
		if !n.Alive() {
			return Done, nil
		}
		if !begun {
			begun = true
			c.applyStatus(s.Now, n, report)
		}
		for ; len(records) > 0 && !s.Exhausted(); records = records[1:] {
			c.learn(s, n, &records[0])
		}
		for ; next < len(report.Changes) && !s.Exhausted(); next++ {
			change := report.Changes[next]
			meta, hash := block.at(c, report.Metas, next)
			if meta == nil || change.Tier >= object.TierCount {
				return Done, wire.Malformed("change %d describes no replica", next)
			}
			if c.awaitsWitnesses(s.Now) && !c.ledger.IssuedHere(meta.Version) {
				return Blocked, nil
			}
			if !c.trimIndex(s) {
				break
			}
			s.Spend(1)
			c.applyChange(s, n, change, meta, hash, !n.InventoryDone() && !report.NotInventory)
		}
		c.changed = true
		if len(records) > 0 || next < len(report.Changes) {
			return Paused, nil
		}
		if !n.MemoryListed() && (report.TakesWrites || report.InventoryDone) {
			turn.stepsLeft = rerankStepsPerInventory
		}
		if report.TakesWrites {
			n.OpenToWrites()
		}
		if report.InventoryDone {
			n.EndInventory()
		}
		if report.Leaving {
			c.leave(s.Now, n, true)
		} else if report.Restarting {
			c.leaveUnwiped(s.Now, n)
		}
		c.nodes.AppointKeeper()
		c.mover.Resume(n.Slot)
		applied = true
		return followUp(s), nil
	})
}

// A metaBlock has the next few descriptions of a report. They are parsed
// together, so that one wait for memory fetches the entries of all their keys.
type metaBlock struct {
	first  int
	metas  []object.Meta
	hashes []uint64
}

// at returns description i and its key's hash, or nil if it is malformed. i never falls.
func (b *metaBlock) at(c *Core, encoded []string, i int) (*object.Meta, uint64) {
	if i >= b.first+len(b.metas) {
		count := min(len(encoded)-i, slab.PrefetchRecords)
		b.first, b.metas, b.hashes = i, slices.Grow(b.metas[:0], count), slices.Grow(b.hashes[:0], count)
		for _, text := range encoded[i:][:count] {
			meta, err := object.ParseMeta(text)
			if err != nil {
				break
			}
			b.metas, b.hashes = append(b.metas, meta), append(b.hashes, c.index.HashKey(meta.Tenant, meta.Key))
		}
		c.index.Prefetch(b.hashes)
		c.space.PrefetchRanks(b.metas)
	}
	if len(b.metas) == 0 {
		return nil, 0
	}
	return &b.metas[i-b.first], b.hashes[i-b.first]
}

func (c *Core) applyStatus(now Instant, n *Node, report *wire.NodeReport) {
	was, status := *n.Status(), &report.Status
	if status.SSDWritten != was.SSDWritten {
		c.mover.Progress(now, n, object.SSD)
	}
	if status.Retiring && !was.Retiring {
		c.mover.RetryRepairs()
	}
	if status.SSDOff && !was.SSDOff {
		c.warnings.Add("a node has turned its SSD off", "node", n.Member.Name)
	}
	if was.SharedCapacity > 0 && status.SharedCapacity == 0 {
		c.warnings.Add("a node has stopped using the shared filesystem", "node", n.Member.Name)
	}
	if c.nodes.Keeper() == nil && c.nodes.SharedID() != 0 && c.index.Empty(cluster.SharedSlot) {
		c.nodes.ReleaseSharedID()
	}
	n.SetStatus(now, *status)
	outvoted := c.nodes.Outvote(status.OtherSharedID)
	if outvoted {
		c.warnings.Add("most nodes find another directory on the shared filesystem, which is now the cluster's",
			"path", c.config.SharedDir)
	}
	n.Acknowledge(report.Erasures)
	c.ledger.TakeReceipt(n, report.Receipt)
}

// holderOf returns the slot that a node's replica in a tier is listed under.
func holderOf(n *Node, tier object.Tier) cluster.Slot {
	if tier == object.DFS {
		return cluster.SharedSlot
	}
	return n.Slot
}

// applyChange records that a node has gained or lost a replica.
func (c *Core) applyChange(s *work.Step, n *Node, change wire.Change, meta *object.Meta, hash uint64, inventory bool) {
	if change.Lost == 0 && !inventory {
		c.mover.Progress(s.Now, n, change.Tier) // even if it comes too late
	}
	id := slab.None
	if t := c.index.KnownTenant(meta.Tenant); t != nil {
		id = c.index.FindUnpruned(index.Name{Hash: hash, Scope: t.ID, Text: meta.Key})
	}
	known := id != slab.None && c.index.At(id).Version() == meta.Version
	if known && inventory && change.Tier == object.Memory && change.Lost == 0 {
		// Pruning comes second here, so the entry outlasts a node whose memory this one has taken over.
		c.applyToKnown(s, id, n, change, inventory)
		c.index.Prune(s, id, nil)
		return
	}
	if id != slab.None && !c.index.Prune(s, id, nil) {
		id, known = slab.None, false
	}
	switch {
	case known:
		c.applyToKnown(s, id, n, change, inventory)
	case change.Lost == 0 && !c.adopt(s, id, n, change, meta, hash, inventory):
		c.nodes.Erase(n, meta.Version, change.Tier)
	}
}

// adopt adds an object that a node has and the index doesn't, and reports whether
// it is wanted. rival is the key's object of another version, if it has one.
func (c *Core) adopt(s *work.Step, rival slab.ID, n *Node, change wire.Change, meta *object.Meta,
	hash uint64, inventory bool,
) bool {
	// An unknown replica is accepted only in an inventory. Otherwise the object has
	// gone since, as has any file of this master's that the index doesn't have.
	holder := c.nodes.At(holderOf(n, change.Tier))
	isNew := inventory && !c.ledger.BeyondHorizon(n.Synced) && !n.DroppedInInventory(meta.Version)
	if change.Tier == object.DFS {
		isNew = !c.ledger.IssuedHere(meta.Version) && !c.ledger.BeyondHorizon(c.restored.knownAt(meta.Version))
	}
	if failpoint.ForgetTimeLimits.On() {
		meta.ExpiresAt = 0
	}
	switch {
	case !isNew,
		meta.ExpiresAt != 0 && Instant(meta.ExpiresAt) <= s.Now,
		c.ledger.Removed(meta.Tenant, meta.Key, meta.Version),
		c.ledger.RemovedInSelection(meta),
		c.ledger.MissedPattern(s, holder.Synced, meta),
		rival != slab.None && !c.ledger.Precedes(c.index.At(rival).Version(), meta.Version):
		return false
	case rival != slab.None:
		c.index.Erase(s, rival, keys.Replaced, nil)
	case c.space.IndexFull():
		c.space.CountRefused(meta)
		return false
	}
	t, err := c.index.Tenant(s.Now, meta.Tenant)
	if err != nil {
		c.warnings.Add("dropping a node's objects of one tenant", "node", n.Member.Name, "cause", err)
		return false
	}
	c.ledger.Outrank(meta.Version.Epoch)
	standing, wasInMemory := c.restored.confirm(meta)
	id := c.index.Insert(t, index.Name{Hash: hash, Scope: t.ID, Text: meta.Key}, meta)
	if wasInMemory && change.Tier == object.Memory {
		c.space.Readmit(s.Now, id, n.Slot, standing)
	}
	c.index.AddReplica(s, id, holder.Slot, change.Tier, change.Stamp)
	return true
}

// applyToKnown records a change to an object that the index has: the answer to
// a copy, a further replica in an inventory, or a loss.
func (c *Core) applyToKnown(s *work.Step, id slab.ID, n *Node, change wire.Change, inventory bool) {
	e, tier, holder := c.index.At(id), change.Tier, holderOf(n, change.Tier)
	listed, asked := c.index.ReplicaOn(e, holder, tier), c.mover.UnderWay(e, n.Slot, tier)
	outcome := mover.Copied
	switch {
	case change.Lost != 0 && asked:
		outcome = mover.Failed
	case change.Lost != 0 && listed != nil:
		rewrite := tier == object.SSD && e.InMemory()
		c.space.ReplicaLost(s, id, c.causeOfLoss(e, n, tier), holder, tier)
		if rewrite {
			c.mover.KeepOnSSD(s, id)
		}
	case change.Lost != 0:
	case listed != nil:
		listed.Stamp = change.Stamp
	case asked || c.expected(e, n, tier, inventory):
		c.index.AddReplica(s, id, holder, tier, change.Stamp)
	case tier == object.Memory && !inventory: // a copy that came too late; the node's SSD may have a good one
		n.Command(e.Version(), wire.Evict)
	default: // it has been dropped meanwhile, or what it was copied from has
		c.nodes.Erase(n, e.Version(), tier)
		if tier != object.DFS {
			c.index.ForgetReplica(s, id, keys.Moved, n.Slot, keys.Incoming) // that order ends a copy to its memory too
		}
	}
	if asked {
		c.mover.End(s, id, n.Slot, tier, outcome)
	}
}

// expected reports whether a replica that no copy under way accounts for is still there to be read.
func (c *Core) expected(e keys.Entry, n *Node, tier object.Tier, inventory bool) bool {
	if tier == object.DFS {
		// The keeper's listing may have a file of this master's whose deletion is on its way.
		_, copying := c.index.Tiers(e)
		return copying.Has(object.DFS) || !c.ledger.IssuedHere(e.Version())
	}
	if inventory {
		return !n.DroppedInInventory(e.Version())
	}
	return tier == object.SSD && c.index.ReplicaOn(e, n.Slot, object.Memory) != nil // an offload that came late
}
