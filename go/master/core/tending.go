package core

import (
	"slices"

	"mooncake_go/go/master/core/mover"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// Repair gives objects back the replicas that they have lost. It runs while any copy is due.
func (c *Core) Repair() *Call[wire.Empty] {
	return newCall(func(s *work.Step, _ *wire.Empty) (Status, error) {
		status := c.mover.Repair(s)
		c.announceRepairs()
		return status, nil
	})
}

// repairsDue includes those that a sweep which waits for an heir may yet call for.
func (c *Core) repairsDue() bool { return c.unswept > 0 || c.mover.Repairing() }

// announceRepairs has the nodes told at once when repairs begin or end, since one that is stopping waits for them.
func (c *Core) announceRepairs() {
	if c.repairing == c.repairsDue() {
		return
	}
	c.repairing = !c.repairing
	for n := range c.nodes.Live {
		n.Hurry()
	}
}

// Spread gives hot objects more copies, and takes them from those that have cooled. It runs while any copy is due.
func (c *Core) Spread() *Call[wire.Empty] {
	return newCall(func(s *work.Step, _ *wire.Empty) (Status, error) { return c.mover.Spread(s), nil })
}

// A DrainRequest names the segments to empty.
type DrainRequest struct {
	Segments []string `json:"segments"`
	// Targets are those that may take their objects; none for any.
	Targets     []string `json:"target_segments"`
	MemoryOnly  bool     `json:"memory_only"`
	Concurrency int      `json:"max_concurrency"`
}

// StartDrain stops writes to segments. RunDrain or CancelDrain must follow.
func (c *Core) StartDrain(_ Instant, request *DrainRequest) (*Drain, error) {
	if len(request.Segments) == 0 || request.Concurrency < 1 {
		return nil, object.Errorf(object.Invalid, "a drain needs segments, and a max_concurrency above 0")
	}
	d := &Drain{MemoryOnly: request.MemoryOnly, Concurrency: request.Concurrency}
	for _, segment := range distinct(request.Segments) {
		n, err := c.nodes.Named(segment)
		switch {
		case err != nil:
			return nil, err
		case slices.Contains(request.Targets, segment):
			return nil, object.Errorf(object.Invalid, "the segment %q can't be drained into itself", segment)
		case n.Draining():
			return nil, object.Errorf(object.Busy, "the segment %q is being drained, or has been", segment)
		}
		d.Nodes = append(d.Nodes, n)
	}
	var err error
	d.Targets, err = c.targetsNamed(distinct(request.Targets))
	if err != nil {
		return nil, err
	}
	c.mover.StartDrain(d)
	return d, nil
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// RunDrain moves objects until the nodes are empty. If it fails, they take writes again.
func (c *Core) RunDrain(d *Drain) *Call[wire.Empty] {
	return newCall(func(s *work.Step, _ *wire.Empty) (Status, error) { return c.mover.AdvanceDrain(s, d) })
}

// DrainProgress says how far a drain has come.
func (c *Core) DrainProgress(d *Drain) mover.Progress { return c.mover.DrainProgress(d) }

// CancelDrain stops a drain, and lets its nodes take writes again.
func (c *Core) CancelDrain(d *Drain) {
	c.mover.CancelDrain(d)
	c.changed = true
}

// UndoDrain is CancelDrain for a segment's drain, running or finished. It returns the segments that it has reopened.
func (c *Core) UndoDrain(_ Instant, segment string) (reopened []string, _ error) {
	n, err := c.nodes.Named(segment)
	if err != nil {
		return nil, err
	}
	d := c.mover.DrainOf(n)
	if d == nil {
		return []string{}, nil
	}
	for _, drained := range d.Nodes {
		if drained.Alive() {
			reopened = append(reopened, drained.Member.Name)
		}
	}
	c.CancelDrain(d)
	return reopened, nil
}
