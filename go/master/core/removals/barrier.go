package removals

import (
	"maps"
	"time"

	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/wire"
)

// CacheExpiry is how long a client may read from a location that it has cached,
// with room for clocks that run at different rates.
const CacheExpiry = wire.KeepLocations + 100*time.Millisecond

// A Barrier is what a removal waits for before it returns: the erasures of its
// own keys, and nobody else's. The zero Barrier waits for nothing.
type Barrier struct {
	erasures  map[*cluster.Node]erasure
	notBefore work.Instant
	// It also waits, until witnessBy at most, for a witness to give this receipt.
	receipt   uint64
	witnessBy work.Instant
}

// An erasure is an order that a node has yet to acknowledge.
type erasure struct {
	node        *cluster.Node
	number      uint64
	cacheExpiry work.Instant // when no client can still have the location
	// current says that the node held the object until the removal. It is waited
	// for while it answers, so that the erasure is durable. A past holder matters
	// only until cacheExpiry.
	current bool
}

func lastErasure(now work.Instant, n *cluster.Node) erasure {
	return erasure{node: n, number: n.LastErasure(), cacheExpiry: now.Add(CacheExpiry)}
}

func (e *erasure) over(now work.Instant) bool {
	return e.node.Erased(e.number) || now >= e.cacheExpiry && (!e.current || Silent(now, e.node))
}

// Silent reports whether a node has left, or said nothing for so long that no removal waits for it.
func Silent(now work.Instant, n *cluster.Node) bool {
	return !n.Alive() || now >= n.HeardAt().Add(CacheExpiry)
}

func (b *Barrier) add(e erasure) {
	if e.node.Erased(e.number) {
		return
	}
	e.node.AwaitErasure(e.number)
	if b.erasures == nil {
		b.erasures = map[*cluster.Node]erasure{}
	}
	had := b.erasures[e.node]
	b.erasures[e.node] = erasure{
		e.node, max(had.number, e.number), max(had.cacheExpiry, e.cacheExpiry), had.current || e.current,
	}
}

// AwaitHolder adds the erasure that a node has just been ordered.
func (b *Barrier) AwaitHolder(now work.Instant, n *cluster.Node) {
	e := lastErasure(now, n)
	e.current = true
	b.add(e)
}

// AwaitTime keeps the barrier closed until an instant.
func (b *Barrier) AwaitTime(t work.Instant) { b.notBefore = max(b.notBefore, t) }

// Passed reports whether no read can still give what was removed.
func (l *Ledger) Passed(now work.Instant, b *Barrier) bool {
	if w := &l.witnesses; w.receipt < b.receipt && len(w.ofKeys) > 0 && now < b.witnessBy {
		return false
	}
	maps.DeleteFunc(b.erasures, func(_ *cluster.Node, e erasure) bool { return e.over(now) })
	return len(b.erasures) == 0 && now >= b.notBefore
}

// recentErasures has the past holders of keys whose locations may be cached: a
// key may be evicted just before its removal, and its stamp still be there. Two
// generations, each at least CacheExpiry long, spare it a queue.
type recentErasures struct {
	young, old map[uint64][]erasure // by the key's hash
	youngUntil work.Instant
	// lostUntil is the latest cacheExpiry of those that no node will acknowledge.
	lostUntil work.Instant
	// lost has, until then, the keys whose past holder is a node that is away. It may have
	// had millions, and this set has nothing for the garbage collector to follow.
	lost map[uint64]struct{}
}

func (r *recentErasures) age(now work.Instant) {
	if now >= r.youngUntil {
		r.young, r.old, r.youngUntil = nil, r.young, now.Add(CacheExpiry)
	}
	if now >= r.lostUntil {
		r.lost = nil
	}
}

// noteLost needs no expiry of its own: no client has been given the node's locations since its loss.
func (r *recentErasures) noteLost(now work.Instant, hash uint64) {
	if now >= r.lostUntil {
		return
	}
	if r.lost == nil {
		r.lost = map[uint64]struct{}{}
	}
	r.lost[hash] = struct{}{}
}

// NoteErasure records that a node has just been ordered to erase a replica
// whose location a client may have cached.
func (l *Ledger) NoteErasure(now work.Instant, hash uint64, n *cluster.Node) {
	r, e := &l.erasures, lastErasure(now, n)
	if n.Erased(e.number) {
		return
	}
	if n.Away() {
		r.noteLost(now, hash)
		return
	}
	n.AwaitErasure(e.number) // now, since a later request might wait behind another key's deletion
	r.age(now)
	if r.young == nil {
		r.young = map[uint64][]erasure{}
	}
	r.young[hash] = append(r.young[hash], e)
	if n.Slot == cluster.SharedSlot {
		l.NoteLoss(now)
	}
}

// NoteLoss records that a node has gone without erasing its stamps, or the files that it was to delete.
func (l *Ledger) NoteLoss(now work.Instant) { l.erasures.lostUntil = now.Add(CacheExpiry) }

// AwaitPastHolders adds those of one key to a barrier.
func (l *Ledger) AwaitPastHolders(b *Barrier, hash uint64) {
	if _, lost := l.erasures.lost[hash]; lost {
		b.AwaitTime(l.erasures.lostUntil)
	}
	for _, generation := range [...]map[uint64][]erasure{l.erasures.old, l.erasures.young} {
		for _, e := range generation[hash] {
			b.add(e)
		}
	}
}

// AwaitAllPastHolders is AwaitPastHolders for a removal that can't name its keys.
func (l *Ledger) AwaitAllPastHolders(now work.Instant, b *Barrier, nodes *cluster.Cluster) {
	b.AwaitTime(l.erasures.lostUntil)
	for n := range nodes.Live {
		b.add(lastErasure(now, n))
	}
}
