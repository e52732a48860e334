package space

import (
	"slices"
	"time"

	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
)

// A Reason is why something was evicted.
type Reason uint8

// The reasons. Those before FromSSD take an object out of memory.
const (
	ForCapacity Reason = iota
	ForQuota
	WithGroup
	FromSSD
	FromDFS
	// SpareReplica is a replica in memory whose object has another there.
	SpareReplica
	// ForIndex is an object that the master had no memory to remember.
	ForIndex
	ReasonCount
)

func (r Reason) String() string {
	return [...]string{"capacity", "quota", "group", "ssd", "dfs", "spare_replica", "master_memory"}[r]
}

// Totals are the counters of eviction.
type Totals struct {
	Evicted    [object.ClassCount][ReasonCount]keys.Holding
	SoftPinned uint64
	// Chosen are the victims that the policy has proposed, and Spared those of them that turned out to be protected.
	Chosen, Spared uint64
}

// Totals returns the counters.
func (sp *Space) Totals() Totals { return sp.totals }

// EvictedFromMemory sums the evictions that took an object out of memory.
func (t *Totals) EvictedFromMemory() (sum keys.Holding) {
	for _, class := range t.Evicted {
		for _, evicted := range class[:FromSSD] {
			sum.Add(evicted)
		}
	}
	return sum
}

func (sp *Space) countEviction(e *keys.Traits, reason Reason) {
	sp.totals.Evicted[object.ClassOf(e.Priority)][reason].Add(keys.Holding{Objects: 1, Bytes: e.Size})
}

// writeRecheck is how long an object that is being rewritten or copied is set aside at a time.
const writeRecheck = 10 * time.Millisecond

// A scope is where a victim is taken from: a node, a tenant or, with neither, the pool.
type scope struct {
	node     *cluster.Node
	tenant   *keys.Tenant
	softPins bool // yield, once there is no other victim
}

func (sp *Space) propose(in scope) slab.ID {
	var rank slab.ID
	switch {
	case in.node != nil:
		sp.slots = append(sp.slots[:0], in.node.Slot)
		rank = sp.policy.VictimOn(sp.slots)
		if rank == slab.None && in.softPins {
			rank = sp.policy.DeferredOn(sp.slots)
		}
	case in.tenant != nil:
		rank = sp.policy.VictimOf(in.tenant.ID)
		if rank == slab.None && in.softPins {
			rank = sp.policy.DeferredOf(in.tenant.ID)
		}
	default:
		rank = sp.policy.Victim()
	}
	return sp.objectOf(rank)
}

// evictNext deals with the next victim in a scope, and reports whether there was
// one that can leave. It parks a victim that turns out to be protected, and else evicts it.
func (sp *Space) evictNext(s *work.Step, in scope) bool {
	id := sp.propose(in)
	if id == slab.None {
		return sp.Rerank(s)
	}
	if sp.index.HasDeadReplica(sp.index.At(id)) { // which would pass for a spare
		s.SpendOnDrop()
		sp.index.Prune(s, id, nil)
		return true
	}
	sp.totals.Chosen++
	if until := sp.protectedUntil(s, id); until > s.Now {
		s.Spend(1)
		sp.totals.Spared++
		sp.setState(id, parked, until)
		return true
	}
	if !sp.canLeave(s.Now, id, in.node) {
		return false
	}
	sp.evictVictim(s, id, in)
	return true
}

// evictVictim evicts one of an object's replicas. The last in memory takes the object's group with it.
func (sp *Space) evictVictim(s *work.Step, id slab.ID, in scope) {
	e, reason := sp.index.At(id), ForCapacity
	if in.tenant != nil {
		reason = ForQuota
	}
	node, staying := sp.nextToGo(e, in.node)
	if staying > 1 {
		reason = SpareReplica
	}
	if staying > 1 || !sp.index.InGroup(id) {
		sp.countEviction(e.Traits, reason)
		sp.evict(s, id, node)
	} else {
		sp.evictGroup(s, id, reason)
	}
}

func (sp *Space) evictGroup(s *work.Step, victim slab.ID, reason Reason) {
	pinsYield := sp.stateOf(victim) == softPinned
	for _, id := range slices.Collect(sp.index.Unit(s, victim)) {
		if st := sp.stateOf(id); st == candidate || st == parked || st == softPinned && pinsYield {
			e := sp.index.At(id)
			node, staying := sp.nextToGo(e, nil)
			if staying > 0 {
				sp.countEviction(e.Traits, reason)
			}
			for ; staying > 1; node, staying = sp.nextToGo(e, nil) {
				sp.evict(s, id, node)
			}
			if staying > 0 {
				sp.evict(s, id, node)
			}
		}
		reason = WithGroup
	}
}

// nextToGo counts an object's replicas that are staying in memory, and returns
// the node of the one to evict: wanted if given, and else the fullest.
func (sp *Space) nextToGo(e keys.Entry, wanted *cluster.Node) (node *cluster.Node, staying int) {
	for r := range sp.index.Replicas(e) {
		if r.Tier != object.Memory || r.Flags&keys.Leaving != 0 {
			continue
		}
		staying++
		n := sp.nodes.At(r.Node)
		if node == nil || !n.Alive() || node.Alive() && sp.roomSoon(n) < sp.roomSoon(node) {
			node = n
		}
	}
	if wanted != nil {
		node = wanted
	}
	return node, staying
}

func (sp *Space) protectedUntil(s *work.Step, id slab.ID) work.Instant {
	for member := range sp.index.Unit(s, id) {
		if until := sp.index.At(member).LeasedUntil(); until > s.Now {
			return until
		}
		if sp.index.Writing(sp.index.Hash(member)) { // an upsert leaves no gap
			return s.Now.Add(writeRecheck)
		}
	}
	return s.Now
}

// evict takes a replica out of memory, now or once it has a copy on disk.
func (sp *Space) evict(s *work.Step, id slab.ID, n *cluster.Node) {
	s.SpendOnDrop()
	e := sp.index.At(id)
	r := sp.index.ReplicaOn(e, n.Slot, object.Memory)
	sp.recharge(e, r, sp.kindOf(id, r), leaving)
	r.Flags |= keys.Leaving
	wait := sp.disks.Save(s, id, r)
	if wait {
		sp.policy.RemoveReplica(sp.rankOf(id), n.Slot)
		return
	}
	freed := sp.free(s, id, n.Slot)
	if !freed {
		sp.stay(id, r)
	}
}

// stay undoes the eviction of a replica that has not been freed.
func (sp *Space) stay(id slab.ID, r *keys.Replica) {
	r.Flags &^= keys.Leaving
	sp.recharge(sp.index.At(id), r, leaving, sp.kindOf(id, r))
}

// free ends an eviction, unless that would lose an object which the node's SSD is to keep.
func (sp *Space) free(s *work.Step, id slab.ID, node cluster.Slot) (freed bool) {
	if sp.unsaved(sp.index.At(id), sp.nodes.At(node)) {
		sp.ssdFullUntil[node] = s.Now.Add(saveRetry)
		return false
	}
	sp.countLoss(id, object.Memory)
	sp.index.EvictReplica(s, id, keys.Evicted, node, object.Memory)
	return true
}

// CopyEnded follows the end of the last copy to disk of a replica in memory. An
// evicted one is freed, unless it has been leased meanwhile.
func (sp *Space) CopyEnded(s *work.Step, id slab.ID, r *keys.Replica) {
	if r.Flags&keys.Leaving == 0 {
		return
	}
	freed := sp.protectedUntil(s, id) <= s.Now && sp.free(s, id, r.Node)
	if !freed {
		sp.stay(id, r)
		sp.policy.AddReplica(sp.rankOf(id), r.Node, 0)
	}
}

// ReplicaLost forgets a copy that its tier has evicted, or found damaged.
func (sp *Space) ReplicaLost(s *work.Step, id slab.ID, cause keys.Cause, node cluster.Slot, tier object.Tier) {
	sp.countLoss(id, tier)
	sp.index.ForgetReplica(s, id, cause, node, tier)
}

// countLoss counts the coming end of an object's replica in a tier.
func (sp *Space) countLoss(id slab.ID, tier object.Tier) {
	e := sp.index.At(id)
	if tier != object.Memory {
		sp.countEviction(e.Traits, FromSSD+Reason(tier-object.SSD))
	}
	if e.HasOneReplica() {
		sp.index.CountEviction(id)
	}
}
