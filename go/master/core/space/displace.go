package space

import (
	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
)

// HasRoom reports whether a node can take some more bytes, now or soon, and cause no eviction.
func (sp *Space) HasRoom(n *cluster.Node, bytes uint64) bool {
	return sp.roomSoon(n) >= int64(bytes) && !sp.aboveWatermark()
}

// Evictable reports whether a node has an object in memory that no pin, lease or write keeps there.
func (sp *Space) Evictable(s *work.Step, id slab.ID, n *cluster.Node) bool {
	e, st := sp.index.At(id), sp.stateOf(id)
	if sp.index.HasDeadReplica(e) { // which would pass for a spare
		return false
	}
	r := sp.index.ReplicaOn(e, n.Slot, object.Memory)
	staying := r != nil && r.Flags&keys.Leaving == 0
	return staying && (st == candidate || st == parked) && sp.protectedUntil(s, id) <= s.Now
}

// Evict evicts a replica that is Evictable, out of its turn.
func (sp *Space) Evict(s *work.Step, id slab.ID, n *cluster.Node) {
	sp.evictVictim(s, id, scope{node: n})
}

// EvictAhead is for claims that stand in line for a node whose victims wait for their
// copies to disk. It evicts for all their bytes, so that one sync frees room for them all.
func (sp *Space) EvictAhead(s *work.Step, n *cluster.Node, bytes uint64) {
	if !n.Writable() || sp.onNodes[n.Slot][leaving] == 0 {
		return
	}
	for sp.roomSoon(n) < int64(min(bytes, n.Capacity/8)) && !s.Exhausted() {
		if !sp.evictNext(s, scope{node: n}) {
			return
		}
	}
}
