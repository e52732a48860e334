package keys

import (
	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/removals"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
)

// Some events kill many entries at once: a node leaves, a tenant is emptied, a
// witness tells of removals. They take effect at once, since Find prunes what it
// meets for as long as a sweep is under way. The sweep then prunes the rest.

// recheck is the state of the sweeps that follow removals learned from witnesses.
type recheck struct {
	sweeps  int
	horizon object.Version // the newest that a witness has told of
}

// BeginSweep starts to hide dead entries. The caller prunes every object, and then calls EndSweep.
func (x *Index) BeginSweep() { x.sweeps++ }

// EndSweep undoes BeginSweep.
func (x *Index) EndSweep() { x.sweeps-- }

// BeginRecheck is BeginSweep for removals, and perhaps a horizon, that the
// ledger has learned only after nodes listed their objects.
func (x *Index) BeginRecheck(horizon object.Version) {
	x.sweeps++
	x.recheck.sweeps++
	if x.recheck.horizon.Before(horizon) {
		x.recheck.horizon = horizon
	}
}

// EndRecheck undoes BeginRecheck.
func (x *Index) EndRecheck() {
	x.sweeps--
	x.recheck.sweeps--
}

// PrefetchSweep is called for each object of the sweep after a node has left. Their rows
// come in order, but each deletion would wait for a slot somewhere in the table.
func (x *Index) PrefetchSweep(id slab.ID) {
	if id%slab.PrefetchRecords != 0 {
		return
	}
	hashes := make([]uint64, 0, slab.PrefetchRecords)
	for next := id; next < id+slab.PrefetchRecords; next++ {
		if x.Has(next) && !x.nodes.At(x.At(next).first.Node).Alive() {
			hashes = append(hashes, x.Hash(next))
		}
	}
	x.Prefetch(hashes)
}

// Prune drops an object's dead replicas, or all if it has expired, and reports whether it is left.
func (x *Index) Prune(s *work.Step, id slab.ID, b *removals.Barrier) bool {
	e := x.At(id)
	if e.expires && x.ExpiresAt(id) <= s.Now {
		s.SpendOnDrop()
		x.TenantOf(e).Expirations++
		x.Erase(s, id, Expired, b)
		return false
	}
	if x.sweeps == 0 {
		return true
	}
	if x.ledger.BelowFloor(x.TenantOf(e).Name, e.Version()) {
		s.SpendOnDrop()
		x.Erase(s, id, Removed, b)
		return false
	}
	if x.recheck.sweeps > 0 && !x.ledger.IssuedHere(e.Version()) && !x.pruneMissed(s, id) {
		return false
	}
	return x.Drop(s, id, NodeLeft, nil, func(r *Replica) bool { return !x.nodes.At(r.Node).Alive() })
}

// HasDeadReplica reports whether an object still lists a replica on a node that has left.
func (x *Index) HasDeadReplica(e Entry) bool {
	if x.sweeps == 0 {
		return false
	}
	for r := range x.Replicas(e) {
		if !x.nodes.At(r.Node).Alive() {
			return true
		}
	}
	return false
}

// pruneMissed drops the replicas whose holders missed their removal by an earlier master.
func (x *Index) pruneMissed(s *work.Step, id slab.ID) bool {
	meta := x.Describe(id)
	removed := x.ledger.Removed(meta.Tenant, meta.Key, meta.Version) || x.ledger.RemovedInSelection(&meta)
	return x.Drop(s, id, Removed, nil, func(r *Replica) bool {
		synced := x.nodes.At(r.Node).Synced
		knownAt := synced
		if r.Tier == object.DFS { // a file has heard of nothing since it was written
			knownAt = meta.Version
		}
		return removed || x.ledger.Precedes(knownAt, x.recheck.horizon) || x.ledger.MissedPattern(s, synced, &meta)
	})
}
