package space

import (
	"time"

	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
)

// saveRetry is how long an SSD that evicts nothing counts as full, once it has failed to take a victim.
const saveRetry = time.Second

// staysInMemory reports whether an object is never a victim.
func (sp *Space) staysInMemory(e keys.Entry) bool { return e.HardPin || sp.config.NoEviction }

// Kept reports whether an object must not be lost for want of room.
func (sp *Space) Kept(e keys.Entry) bool {
	for r := range sp.index.Replicas(e) {
		if sp.nodes.At(r.Node).Status().SSDKeeps {
			return true
		}
	}
	return sp.staysInMemory(e)
}

// unsaved reports whether a node's memory has the only replica of an object that its SSD is to keep.
func (sp *Space) unsaved(e keys.Entry, n *cluster.Node) bool {
	if !n.Status().SSDKeeps || !n.Alive() {
		return false
	}
	for r := range sp.index.Replicas(e) {
		another := r.Tier != object.Memory || r.Node != n.Slot
		if another && r.Tier != keys.Incoming && sp.nodes.At(r.Node).Alive() {
			return false
		}
	}
	return true
}

// canLeave is false for a victim that would only be offered in vain to a full SSD.
func (sp *Space) canLeave(now work.Instant, id slab.ID, from *cluster.Node) bool {
	e := sp.index.At(id)
	n, _ := sp.nextToGo(e, from)
	return n == nil || !sp.unsaved(e, n) || now >= sp.ssdFullUntil[n.Slot]
}

// canEvictOn is canLeave for a node's next victim.
func (sp *Space) canEvictOn(now work.Instant, n *cluster.Node) bool {
	if now >= sp.ssdFullUntil[n.Slot] {
		return true
	}
	victim := sp.objectOf(sp.policy.VictimOn([]cluster.Slot{n.Slot}))
	return victim != slab.None && sp.canLeave(now, victim, n)
}
