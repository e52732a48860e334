package space

import (
	"time"

	"mooncake_go/go/internal/index"
	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/retention"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
)

const (
	// awayTTL is how long after the last loss of a node the ranks of its objects are kept.
	awayTTL = 10 * time.Minute
	// readmissionLull says that no more of an inventory is on its way.
	readmissionLull = 200 * time.Millisecond
)

// away has the ranks of the objects that left memory with their node. If it comes back
// with them they would else all pass for new, and push out the hot objects of others.
type away struct {
	objects *index.Table[absentee] // nil if there are none
	until   work.Instant
	// expected is how many objects the table would have if the last node to leave had the only replicas.
	expected int
}

type absentee struct {
	version  object.Version
	standing retention.Standing
}

func (a *away) find(version object.Version) slab.ID {
	if a.objects == nil {
		return slab.None
	}
	return a.objects.FindFunc(version.Hash(), func(id slab.ID) bool { return a.objects.At(id).version == version })
}

func (a *away) add(now work.Instant, version object.Version, standing retention.Standing) {
	if a.objects == nil {
		a.objects = new(index.Table[absentee])
		a.objects.UseSmallPages()
	}
	a.objects.Expect(a.expected)
	id := a.find(version)
	if id == slab.None {
		id = a.objects.Add(index.Name{Hash: version.Hash()})
	}
	*a.objects.At(id), a.until = absentee{version, standing}, now.Add(awayTTL)
}

func (a *away) take(version object.Version) (standing retention.Standing, found bool) {
	id := a.find(version)
	if id == slab.None {
		return standing, false
	}
	standing = a.objects.At(id).standing
	a.objects.Delete(id)
	return standing, true
}

// PrefetchRanks fetches the ranks that at most slab.PrefetchRecords objects had when they left with their node.
func (sp *Space) PrefetchRanks(metas []object.Meta) {
	if sp.away.objects == nil {
		return
	}
	hashes := make([]uint64, 0, slab.PrefetchRecords)
	for i := range metas {
		hashes = append(hashes, metas[i].Version.Hash())
	}
	sp.away.objects.Prefetch(hashes)
}

// admit starts to rank an object that has got its first replica in memory.
func (sp *Space) admit(now work.Instant, id slab.ID, n *cluster.Node) {
	if !n.MemoryListed() {
		standing, wasAway := sp.away.take(sp.index.At(id).Version())
		if wasAway {
			sp.Readmit(now, id, n.Slot, standing)
			return
		}
	}
	sp.policy.Admit(sp.assignRank(id), sp.itemOf(id, n.Slot))
	sp.track(now, id)
}

// Readmit gives an object the rank that it had before a restart. Its first
// replica, in that node's memory, is added next. Rerank must follow in time.
func (sp *Space) Readmit(now work.Instant, id slab.ID, node cluster.Slot, standing retention.Standing) {
	sp.policy.Readmit(sp.assignRank(id), sp.itemOf(id, node), standing)
	sp.track(now, id)
	sp.readmittedAt = now
}

// othersAreAway reports whether all of an object's replicas in memory, but for one, are on nodes that are away.
func (sp *Space) othersAreAway(e keys.Entry, one *keys.Replica) bool {
	for r := range sp.index.Replicas(e) {
		if r != one && r.Tier == object.Memory && !sp.nodes.At(r.Node).Away() {
			return false
		}
	}
	return true
}

// handOver gives a candidate's rank to its replica on a node, in place of all the others. Adding
// that replica beside them would keep the rank only if an inventory came in the order of ranks.
func (sp *Space) handOver(now work.Instant, id slab.ID, node cluster.Slot) {
	standing := sp.policy.Withdraw(sp.rankOf(id))
	sp.policy.Readmit(sp.rankOf(id), sp.itemOf(id, node), standing)
	sp.readmittedAt = now
}

// Rerank makes candidates of readmitted objects, and reports whether there were any.
func (sp *Space) Rerank(s *work.Step) bool {
	const stretch = 32
	spent := sp.policy.Rerank(stretch)
	s.Spend(spent)
	return spent > 0
}

// Readmitting reports whether Rerank would have to go through the ranking again for objects that are yet to come.
func (sp *Space) Readmitting(now work.Instant) bool {
	return now < sp.readmittedAt.Add(readmissionLull)
}

// ForgetAway gives up the ranks of objects whose nodes have not come back.
func (sp *Space) ForgetAway(now work.Instant) {
	if a := &sp.away; a.objects != nil && (now > a.until || a.objects.Len() == 0) {
		*a = away{}
	}
}
