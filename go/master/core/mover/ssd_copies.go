package mover

import (
	"math"

	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

const (
	// hotReads is how many reads in memory make an object hot.
	hotReads = 2
	// rewritesPerByte is how many bytes of hot objects an SSD may be written for each byte
	// of others. Without a bound, hot objects that don't all fit would evict one another for ever.
	rewritesPerByte = 4
)

// An ssdAccount is what the mover has had one node write to its SSD.
type ssdAccount struct {
	rewritten uint64 // bytes of hot objects that colder ones have yet to make up for
	underWay  uint64 // bytes of the copies that have not ended
}

// AfterUse counts a read of an object, or of another of its group. An SSD doesn't see the
// reads that memory serves, and so takes the hottest objects for the coldest.
func (m *Mover) AfterUse(s *work.Step, id slab.ID) {
	e := m.index.At(id)
	if !e.InMemory() {
		return
	}
	e.Reads = min(e.Reads, math.MaxUint8-1) + 1
	m.readInMemory(s.Now, id)
	m.KeepOnSSD(s, id)
}

// KeepOnSSD gives an object that is hot or pinned in memory a copy on an SSD that
// holds other objects, if it has none.
func (m *Mover) KeepOnSSD(s *work.Step, id slab.ID) {
	e := m.index.At(id)
	if e.Reads < hotReads && !m.pinned(s.Now, id) || !m.lacksSSDCopy(e) {
		return
	}
	for r := range m.index.Replicas(e) {
		if !m.canOffload(r) || m.queues[r.Node][object.SSD].suspended {
			continue
		}
		n, account := m.nodes.At(r.Node), &m.accounts[r.Node]
		unused := m.config.OffloadOnEvict && m.index.HeldOn(r.Node)[object.SSD].Objects == 0
		if unused || account.rewritten >= n.Status().SSDCapacity || !m.withinBudget(s.Now, id, n) {
			continue
		}
		m.totals.HotOffloads++
		account.rewritten += e.Size
		e.Reads /= 2 // so that an object which is no longer read is not written for ever
		m.begin(s, id, r.Node, object.SSD)
		n.Command(e.Version(), wire.Offload)
		return
	}
}

func (m *Mover) pinned(now work.Instant, id slab.ID) bool {
	return m.index.At(id).HardPin || m.index.SoftPinUntil(id) > now
}

// beginOffload is begin for an object that is new, or is leaving memory. It reports
// false if the node's write budget is kept for better ones.
func (m *Mover) beginOffload(s *work.Step, id slab.ID, node cluster.Slot) bool {
	n, account := m.nodes.At(node), &m.accounts[node]
	if !m.withinBudget(s.Now, id, n) {
		m.totals.OverBudget++
		return false
	}
	account.rewritten -= min(account.rewritten, rewritesPerByte*m.index.At(id).Size)
	m.begin(s, id, node, object.SSD)
	return true
}

// withinBudget reports whether an object is worth what its copy takes of a node's write
// budget. Each quarter of the allowance is kept for objects of a higher worth than the one before.
func (m *Mover) withinBudget(now work.Instant, id slab.ID, n *cluster.Node) bool {
	status := n.Status()
	if status.SSDMaxAllowance == 0 {
		return true
	}
	kept := status.SSDMaxAllowance / (maxWorth + 1) * (maxWorth - m.worth(now, id))
	return status.SSDAllowance >= kept+m.accounts[n.Slot].underWay+m.index.At(id).Size
}

const maxWorth = 3

// worth is 0 for an unread object of low priority, and 1 for a normal one. Each of its first reads adds 1.
func (m *Mover) worth(now work.Instant, id slab.ID) uint64 {
	e := m.index.At(id)
	class := object.ClassOf(e.Priority)
	if class == object.High || m.pinned(now, id) {
		return maxWorth
	}
	return uint64(class-object.Low) + uint64(min(e.Reads, hotReads))
}

// offloadEarly has one holder copy an object to its SSD, ahead of its eviction.
func (m *Mover) offloadEarly(s *work.Step, id slab.ID) {
	e := m.index.At(id)
	if !m.lacksSSDCopy(e) {
		return
	}
	for r := range m.index.Replicas(e) {
		if !m.canOffload(r) {
			continue
		}
		action := wire.Offload
		if q := &m.queues[r.Node][object.SSD]; q.suspended && q.takeProbe(s.Now) {
			action = wire.OffloadNow
		} else if q.suspended || m.config.OffloadOnEvict {
			continue
		}
		if m.beginOffload(s, id, r.Node) {
			m.nodes.At(r.Node).Command(e.Version(), action)
			return
		}
	}
}

func (m *Mover) lacksSSDCopy(e keys.Entry) bool {
	if m.config.NoOffload {
		return false
	}
	for r := range m.index.Replicas(e) {
		if (r.Tier == object.SSD || r.Flags&keys.CopyingTo(object.SSD) != 0) && m.nodes.At(r.Node).Alive() {
			return false
		}
	}
	return true
}

func (m *Mover) canOffload(r *keys.Replica) bool {
	n := m.nodes.At(r.Node)
	return r.Tier == object.Memory && n.Alive() && n.Status().SSDCapacity > 0
}
