package mover

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"mooncake_go/go/internal/failpoint"
	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/space"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

const (
	// MaxRepairs is how many objects are being repaired at once.
	MaxRepairs = 64
	// maxHoldDelays, times Config.RepairDelay, is the longest that nodes which come and go hold repairs up.
	maxHoldDelays = 3
	// A pass that leaves objects short is repeated after retryInterval, and retryPerObject for its cost.
	retryInterval  = 2 * time.Second
	retryPerObject = 10 * time.Microsecond
)

// repairs gives objects back the replicas that they were written with. An object is
// short if it is in memory, and fewer nodes have it, there or on SSD, than its Replicas.
type repairs struct {
	shortCount uint64

	absent    []absence
	heldSince work.Instant // 0 while no node is awaited
	pass      *pass        // nil between two
	nextPass  work.Instant
	// tried says that a whole pass has followed the last loss, join or retirement of a node.
	tried bool
}

// An absence is a node that has left objects short, and may bring them back.
type absence struct {
	node  *cluster.Node // nil for those that a new master has yet to meet
	until work.Instant
}

// AwaitNodes holds repairs while the nodes of an earlier master rejoin.
func (m *Mover) AwaitNodes(now work.Instant) {
	m.repairs.absent = append(m.repairs.absent, absence{until: now.Add(m.config.RepairDelay)})
}

// RetryRepairs follows a change that may make repairs possible, or urgent.
func (m *Mover) RetryRepairs() { m.repairs.nextPass, m.repairs.tried = 0, false }

// Repairing reports whether objects are short, and may not be for long. A node that is about to stop then waits.
func (m *Mover) Repairing() bool { return m.repairs.shortCount > 0 && !m.repairs.tried }

// Short counts the objects that lack a replica.
func (m *Mover) Short() uint64 { return m.repairs.shortCount }

// holders counts the nodes that have an object.
func (m *Mover) holders(e keys.Entry) (count uint8) {
	for r := range m.index.Replicas(e) {
		if r.Tier == object.Memory || r.Tier == object.SSD && m.index.ReplicaOn(e, r.Node, object.Memory) == nil {
			count++
		}
	}
	return count
}

// stayingInMemory counts an object's replicas there that have not been evicted.
func (m *Mover) stayingInMemory(e keys.Entry) (count uint8) {
	for r := range m.index.Replicas(e) {
		if r.Tier == object.Memory && r.Flags&keys.Leaving == 0 {
			count++
		}
	}
	return count
}

func (m *Mover) isShort(e keys.Entry) bool { return e.InMemory() && m.holders(e) < e.Replicas }

// recount follows any change to an object's replicas.
func (m *Mover) recount(id slab.ID) {
	if e := m.index.At(id); e.Replicas > 1 {
		m.setShort(id, m.isShort(e))
	}
}

func (m *Mover) setShort(id slab.ID, short bool) {
	e := m.index.At(id)
	if short && !e.Short {
		m.repairs.shortCount++
	} else if e.Short && !short {
		m.repairs.shortCount--
	}
	e.Short = short
}

// settleForFewer makes do with the replicas that an object has, since it isn't worth more room.
func (m *Mover) settleForFewer(id slab.ID) {
	if e := m.index.At(id); e.Replicas > 1 {
		e.Replicas = max(1, min(e.Replicas, m.holders(e)))
		m.setShort(id, false)
	}
}

// noteLoss follows the removal of a replica.
func (m *Mover) noteLoss(now work.Instant, id slab.ID, r keys.Replica) {
	e, n, rs := m.index.At(id), m.nodes.At(r.Node), &m.repairs
	if r.Tier == object.Memory && r.Flags&keys.Leaving != 0 {
		m.settleForFewer(id)
		return
	}
	if e.Replicas == 0 && r.Tier == object.Memory && !n.Alive() { // release 0.1 wrote it, and kept no count
		e.Replicas = m.replicasBeforeLoss(e)
	}
	m.recount(id)
	if n.Alive() || e.Replicas < 2 || !e.Short {
		return
	}
	rs.absent = slices.DeleteFunc(rs.absent, func(a absence) bool { return a.until < now })
	if !slices.ContainsFunc(rs.absent, func(a absence) bool { return a.node == n }) {
		rs.absent = append(rs.absent, absence{n, now.Add(m.config.RepairDelay)})
		m.RetryRepairs()
		m.warnings.Add("objects have lost a replica with a node, and get another unless it brings them back",
			"node", n.Member.Name, "within", m.config.RepairDelay)
	}
}

// replicasBeforeLoss is how many replicas in memory an object had before it lost one, or 0 if that was the only
// one. It leaves out any that a node is just listing, which is likely to be the lost one come back.
func (m *Mover) replicasBeforeLoss(e keys.Entry) uint8 {
	var others uint8
	for r := range m.index.Replicas(e) {
		if r.Tier == object.Memory && r.Flags&keys.Leaving == 0 && !listsMemory(m.nodes.At(r.Node)) {
			others++
		}
	}
	if others == 0 {
		return 0
	}
	return min(others+1, object.MaxReplicas)
}

// awaitsNodes reports whether a node may be about to list what is missing. That
// isn't waited for if another is about to stop, and may take the last replica with it.
func (m *Mover) awaitsNodes(now work.Instant) bool {
	listing := false
	for n := range m.nodes.Live {
		if n.Status().Retiring {
			return false
		}
		listing = listing || !n.InventoryDone()
	}
	return listing || slices.ContainsFunc(m.repairs.absent, func(a absence) bool {
		if now >= a.until || a.node == nil {
			return now < a.until
		}
		_, err := m.nodes.Named(a.node.Member.Name)
		return err != nil
	})
}

func (m *Mover) repairsHeld(now work.Instant) bool {
	rs := &m.repairs
	if rs.shortCount == 0 || !m.awaitsNodes(now) {
		rs.heldSince = 0
		return false
	}
	if rs.heldSince == 0 {
		rs.heldSince = now
	}
	return now < rs.heldSince.Add(maxHoldDelays*m.config.RepairDelay)
}

// Repair takes the repairs one step. It is Done when none is due.
func (m *Mover) Repair(s *work.Step) work.Status {
	rs := &m.repairs
	wanted := !m.repairsHeld(s.Now) && rs.shortCount > 0 && !failpoint.NeverRepair.On()
	if rs.pass == nil {
		if !wanted || s.Now < rs.nextPass {
			return work.Done
		}
		rs.pass = &pass{width: MaxRepairs}
		rs.nextPass = s.Now.Add(retryInterval + time.Duration(m.index.Len())*retryPerObject)
	}
	if !wanted {
		rs.pass.stop()
		rs.nextPass = 0
	}
	status := m.advancePass(s, rs.pass, m.planRepair, m.repairEnded)
	if status == work.Done {
		rs.pass, rs.tried = nil, rs.nextPass != 0
	}
	return status
}

func (m *Mover) planRepair(id slab.ID) *Job {
	e := m.index.At(id)
	if e.Replicas < 2 || !e.Short || m.unsteady(e) {
		return nil
	}
	if !slices.ContainsFunc(m.nodes.Writable(), func(n *cluster.Node) bool { return !m.Holds(n, e) }) {
		return nil
	}
	j := m.NewJob(id, nil, nil)
	j.purpose, j.constraints.For = forRepair, j.Object
	return j
}

// unsteady reports whether a replica of the object is on its way into memory, or out of it.
func (m *Mover) unsteady(e keys.Entry) bool {
	for r := range m.index.Replicas(e) {
		if r.Tier == keys.Incoming || r.Flags&keys.Leaving != 0 {
			return true
		}
	}
	return false
}

func (m *Mover) repairEnded(j *Job, err error) {
	id := m.index.Resolve(j.Object)
	switch {
	case id == slab.None:
	case errors.Is(err, space.ErrColdest):
		m.settleForFewer(id)
	case err == nil && j.chosen != nil:
		m.totals.Repairs++
		if m.isShort(m.index.At(id)) {
			m.RetryRepairs()
		}
	case err != nil:
		m.warnings.Add("an object can't be given back its replica, for now", "error", object.CodeOf(err), "cause", err)
		if errors.Is(err, object.Transfer) {
			m.verifySources(id)
		}
	}
}

// verifySources has an object's holders check their memory, since a damaged replica could never be copied.
func (m *Mover) verifySources(id slab.ID) {
	meta := m.index.Describe(id)
	for r := range m.index.Replicas(m.index.At(id)) {
		if n := m.nodes.At(r.Node); r.Tier == object.Memory && n.Can(wire.CanVerify) {
			n.CommandWithMeta(meta.Version, wire.VerifyMemory, keys.Encode(&meta))
		}
	}
}

// AuditRepairs recounts the objects that are short.
func (m *Mover) AuditRepairs() error {
	var count uint64
	for _, e := range m.index.All() {
		if m.isShort(e) {
			count++
		}
	}
	if count != m.repairs.shortCount {
		return fmt.Errorf("%d objects lack a replica, not %d", count, m.repairs.shortCount)
	}
	return nil
}
