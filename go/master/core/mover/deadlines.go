package mover

import (
	"time"

	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
)

const (
	// StallTime is how long puts wait for a disk that makes no progress, before they look elsewhere.
	StallTime = 2 * time.Second
	// CopyTimeout is how long a copy may wait while its node makes no progress in
	// that tier. A large object gets more, as if copied at slowestBytesPerSecond.
	CopyTimeout           = 10 * time.Second
	slowestBytesPerSecond = 8 << 20
	// MaxCopyTime is CopyTimeout for a copy that its node passes over for others.
	MaxCopyTime = 10 * time.Minute
	// probeInterval is how often a suspended disk is tried with one copy.
	probeInterval = time.Second
)

// A queue has one node's copies to one tier, oldest first. A busy disk has a long
// backlog, so the deadline is on progress: on the time since any copy was made.
type queue struct {
	// copies may still list some that have ended. Expire passes over those.
	copies     []queued
	underWay   int
	progressAt work.Instant
	// suspended says that the disk has let a copy time out, and made none since.
	// Nothing waits for it, and it is sent one copy at a time, as a probe.
	suspended bool
	probeAt   work.Instant
}

type queued struct {
	object keys.Ref
	began  work.Instant
}

func (q *queue) push(now work.Instant, object keys.Ref) {
	if q.underWay == 0 {
		q.progressAt = now
	}
	q.underWay++
	q.copies = append(q.copies, queued{object, now})
}

func (q *queue) done() {
	q.underWay--
	if q.underWay == 0 {
		q.copies = q.copies[len(q.copies):]
	}
}

func (q *queue) takeProbe(now work.Instant) bool {
	if q.underWay > 0 || now < q.probeAt {
		return false
	}
	q.probeAt = now.Add(probeInterval)
	return true
}

// Progress records that a node has written to a tier.
func (m *Mover) Progress(now work.Instant, n *cluster.Node, tier object.Tier) {
	q := &m.queues[n.Slot][tier]
	if q.suspended {
		m.warnings.Add("a node's disk makes copies again", "node", n.Member.Name, "tier", tier)
	}
	q.progressAt, q.suspended = now, false
}

// Stalled implements space.Disks.
func (m *Mover) Stalled(now work.Instant, node cluster.Slot) bool {
	for tier := object.SSD; tier < object.TierCount; tier++ {
		if q := &m.queues[node][tier]; q.underWay > 0 && !q.suspended && now >= q.progressAt.Add(StallTime) {
			return true
		}
	}
	return false
}

// Suspended reports whether a node's disk in a tier has been given up on, for now.
func (m *Mover) Suspended(n *cluster.Node, tier object.Tier) bool {
	return m.queues[n.Slot][tier].suspended
}

// InFlight counts the copies under way, and the promotions that wait.
func (m *Mover) InFlight() (copies int) {
	copies = len(m.promotions.wanted)
	for _, queues := range m.queues {
		for _, q := range queues {
			copies += q.underWay
		}
	}
	return copies
}

// Expire ends the copies that are past their deadline, and reports whether it is
// done. Their memory is then free to go: a node that still reads it finds the
// stamp erased, and makes no copy.
func (m *Mover) Expire(s *work.Step) bool {
	for n := range m.nodes.All {
		for tier := range object.TierCount {
			if !m.expire(s, n, tier) {
				return false
			}
		}
	}
	return true
}

func (m *Mover) expire(s *work.Step, n *cluster.Node, tier object.Tier) bool {
	for q := &m.queues[n.Slot][tier]; len(q.copies) > 0; {
		if s.Exhausted() {
			return false
		}
		oldest := q.copies[0]
		id := m.index.Resolve(oldest.object)
		if id == slab.None || !m.UnderWay(m.index.At(id), n.Slot, tier) {
			s.Spend(1)
			q.copies = q.copies[1:]
			continue
		}
		if !n.Alive() { // its sweep may be held, and puts may be waiting for this copy
			s.SpendOnDrop()
			q.copies = q.copies[1:]
			m.index.Prune(s, id, nil)
			continue
		}
		transfer := time.Duration(m.index.At(id).Size/slowestBytesPerSecond) * time.Second
		stalled := s.Now >= max(oldest.began, q.progressAt).Add(CopyTimeout+transfer)
		givenUp := q.suspended && oldest.began < q.probeAt.Add(-probeInterval) // it is no probe
		if !stalled && !givenUp && s.Now < oldest.began.Add(MaxCopyTime+transfer) {
			break
		}
		if stalled && tier != object.Memory && !q.suspended { // a copy to memory may be its source's fault
			q.suspended, q.probeAt = true, s.Now.Add(probeInterval+1)
			m.warnings.Add("a node's disk has stopped making copies: its objects now leave memory without one",
				"node", n.Member.Name, "tier", tier, "waited", CopyTimeout, "copies", q.underWay)
		} else if !q.suspended {
			m.warnings.Add("a node has not made a copy in time", "node", n.Member.Name, "tier", tier)
		}
		s.SpendOnDrop()
		q.copies = q.copies[1:]
		m.End(s, id, n.Slot, tier, TimedOut)
	}
	return true
}
