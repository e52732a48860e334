package mover

import (
	"errors"
	"slices"
	"time"

	"mooncake_go/go/internal/slab"
	"mooncake_go/go/master/core/cluster"
	"mooncake_go/go/master/core/keys"
	"mooncake_go/go/master/core/space"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
)

const (
	// MaxDrainMoves bounds Drain.Concurrency.
	MaxDrainMoves = 256
	// maxFruitlessRounds is how many rounds in a row may fail and move nothing, before a drain fails.
	maxFruitlessRounds = 3
	// roundPause lets the writes that are under way land, before a drain looks again.
	roundPause = 50 * time.Millisecond
)

// A Drain empties some nodes. What the others have no room for is evicted first, by the
// cluster's ranking and wherever it is. So only the coldest is lost, and it is never copied.
type Drain struct {
	Nodes   []*cluster.Node
	Targets []*cluster.Node // nil for any
	// MemoryOnly leaves the nodes what is on their SSDs.
	MemoryOnly  bool
	Concurrency int

	progress  Progress
	phase     phase
	pass      pass
	resumeAt  work.Instant
	failure   error // the latest of this round
	moved     bool  // in this round
	fruitless int
	canceled  bool
}

// A phase is one pass of a drain's round.
type phase uint8

const (
	// releasing drops the replicas that need no copy, so that no room is made for them.
	releasing phase = iota
	movingMemory
	movingSSD
)

// Progress is how far a drain has come.
type Progress struct {
	Moved          keys.Holding
	Failed, Active uint64
	// Evicted is the bytes that have been given up for want of room, and Left those still to move.
	Evicted, Left uint64
}

// ErrCanceled ends a drain that has been canceled or undone.
var ErrCanceled = errors.New("it was canceled")

// StartDrain stops writes to the drain's nodes. The caller then advances it until it is Done.
func (m *Mover) StartDrain(d *Drain) {
	d.Concurrency = min(d.Concurrency, MaxDrainMoves)
	d.beginPass(releasing)
	for _, n := range d.Nodes {
		n.SetDraining(true)
		m.drains[n.Slot] = d
	}
}

// CancelDrain lets a drain's nodes take writes again. It may have ended. What has moved stays where it is.
func (m *Mover) CancelDrain(d *Drain) {
	d.canceled = true
	for _, n := range d.Nodes {
		if m.drains[n.Slot] == d {
			n.SetDraining(false)
			m.drains[n.Slot] = nil
		}
	}
	m.RetryRepairs()
}

// DrainOf returns the drain that keeps a live node from taking writes, or nil.
func (m *Mover) DrainOf(n *cluster.Node) *Drain { return m.drains[n.Slot] }

// Emptied reports whether a live node has nothing that its drain, if any, would move.
func (m *Mover) Emptied(n *cluster.Node) bool {
	if d := m.DrainOf(n); d != nil && d.MemoryOnly {
		return n.MemoryListed() && m.space.UsedOn(n) == 0
	}
	return n.InventoryDone() && m.space.Idle(n)
}

// DrainProgress says how far a drain has come.
func (m *Mover) DrainProgress(d *Drain) Progress {
	p := d.progress
	p.Active = uint64(len(d.pass.jobs))
	for _, n := range d.Nodes {
		if !n.Alive() {
			continue
		}
		held := m.index.HeldOn(n.Slot)
		if d.MemoryOnly {
			p.Left += held[object.Memory].Bytes
		} else { // most of what is in memory is on the SSD too
			p.Left += max(held[object.Memory].Bytes, held[object.SSD].Bytes)
		}
	}
	return p
}

func (d *Drain) beginPass(next phase) { d.phase, d.pass = next, pass{width: d.Concurrency} }

// AdvanceDrain takes a drain one step. If it fails, its nodes take writes again.
func (m *Mover) AdvanceDrain(s *work.Step, d *Drain) (work.Status, error) {
	if s.Now < d.resumeAt {
		return work.Blocked, nil
	}
	if d.canceled {
		d.pass.stop()
	} else if slices.ContainsFunc(d.Nodes, listsMemory) { // what must give way can't be told yet
		return work.Blocked, nil
	} else if d.phase == movingMemory && !m.shed(s, d) {
		return work.Paused, nil
	}
	plan := func(id slab.ID) *Job { return m.planMove(s, d, id) }
	status := m.advancePass(s, &d.pass, plan, func(j *Job, err error) { m.moveEnded(s, d, j, err) })
	switch {
	case status != work.Done:
		return status, nil
	case d.canceled:
		return work.Done, ErrCanceled
	case d.phase == releasing || d.phase == movingMemory && !d.MemoryOnly:
		d.beginPass(d.phase + 1)
		return work.Paused, nil
	}
	status, err := m.endRound(s.Now, d)
	if err != nil {
		m.CancelDrain(d)
	}
	return status, err
}

func listsMemory(n *cluster.Node) bool { return n.Alive() && !n.MemoryListed() }

func (m *Mover) shed(s *work.Step, d *Drain) (done bool) {
	var underWay uint64 // and so counted at both ends
	for _, j := range d.pass.jobs {
		if j.chosen != nil || j.tenant != nil {
			underWay += object.Footprint(j.Size)
		}
	}
	evicted, done := m.space.Shed(s, d.Nodes, d.Targets, underWay)
	d.progress.Evicted += evicted
	return done
}

// endRound has the drain go round again while anything is left, since writes that were under way still land.
func (m *Mover) endRound(now work.Instant, d *Drain) (work.Status, error) {
	emptied := true
	for _, n := range d.Nodes {
		if !n.Alive() {
			return work.Done, object.Errorf(object.NoSegment, "the segment %q was lost", n.Member.Name)
		}
		emptied = emptied && m.Emptied(n)
	}
	d.fruitless++
	switch {
	case emptied:
		return work.Done, nil
	case d.moved || d.failure == nil:
		d.fruitless = 0
	case d.fruitless == maxFruitlessRounds:
		return work.Done, d.failure
	}
	d.failure, d.moved, d.resumeAt = nil, false, now.Add(roundPause)
	d.beginPass(movingMemory)
	return work.Blocked, nil
}

func (m *Mover) planMove(s *work.Step, d *Drain, id slab.ID) *Job {
	e := m.index.At(id)
	at := slices.IndexFunc(d.Nodes, func(n *cluster.Node) bool {
		if d.phase == movingSSD {
			return m.Holds(n, e) && m.index.ReplicaOn(e, n.Slot, object.Memory) == nil
		}
		return m.keepsInMemory(n, e)
	})
	if at < 0 {
		return nil
	}
	j := m.NewJob(id, d.Nodes[at], d.Targets)
	j.purpose, j.memoryOnly = forDrain, d.MemoryOnly
	switch {
	case m.needsNoCopy(j, e):
		s.SpendOnDrop()
		m.dropSource(s, j, id)
		m.moveEnded(s, d, j, nil)
		return nil
	case d.phase == releasing:
		return nil
	case d.phase == movingSSD && !e.InMemory() && !m.space.Kept(e):
		m.routeThroughMemory(j)
	}
	return j
}

// needsNoCopy reports whether a drain may just drop its node's replicas of an object. It may
// if a node that stays has the object, and no node can take another or that was an SSD's spare.
func (m *Mover) needsNoCopy(j *Job, e keys.Entry) bool {
	elsewhere := false
	for r := range m.index.Replicas(e) {
		elsewhere = elsewhere || r.Tier != keys.Incoming && m.nodes.At(r.Node).Writable()
	}
	if !elsewhere {
		return false
	}
	if m.index.ReplicaOn(e, j.Source.Slot, object.Memory) == nil && m.holders(e) > e.Replicas {
		return true
	}
	takes := func(n *cluster.Node) bool { return n.Writable() && !m.Holds(n, e) }
	return !slices.ContainsFunc(m.targetsOf(j), takes)
}

func (m *Mover) targetsOf(j *Job) []*cluster.Node {
	if j.Targets == nil {
		return m.nodes.Writable()
	}
	return j.Targets
}

// routeThroughMemory keeps an object that is only on SSD from flushing the memory of others.
// It passes through to another SSD, or where there is none takes only memory that is free.
func (m *Mover) routeThroughMemory(j *Job) {
	j.cold = true
	noSSD := func(n *cluster.Node) bool { return m.config.NoOffload || n.Status().SSDCapacity == 0 }
	if withSSD := slices.DeleteFunc(slices.Clone(m.targetsOf(j)), noSSD); len(withSSD) > 0 {
		j.Targets = withSSD
	} else {
		j.constraints.For = j.Object
	}
}

func (m *Mover) moveEnded(s *work.Step, d *Drain, j *Job, err error) {
	id := m.index.Resolve(j.Object)
	switch {
	case err == nil:
		d.moved = true
		d.progress.Moved.Add(keys.Holding{Objects: 1, Bytes: j.Size})
		if j.cold && id != slab.None {
			m.space.Demote(id)
		}
	case id == slab.None: // removed, replaced or evicted meanwhile
	case errors.Is(err, space.ErrColdest):
		d.moved = true
		d.progress.Evicted += j.Size
		m.dropSource(s, j, id)
	default:
		d.progress.Failed++
		d.failure = err
	}
}
