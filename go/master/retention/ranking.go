package retention

import (
	"mooncake_go/go/master/slab"
	"mooncake_go/go/object"
)

// The priority classes, in the order in which they leave.
const (
	low = iota
	normal
	high
	classCount
)

// classGracePools is the head start of a class over the one below, in pools of
// writes. It outlasts a flood of a few pools, and then stale data goes.
const classGracePools = 6

// A level groups the objects that have been used about equally often.
type level uint8

const levelCount = 5

// A pace says how fast each level ages. Equal paces make LRU.
type pace [levelCount]float64

func evenPace() (p pace) {
	for l := range p {
		p[l] = 1
	}
	return p
}

// A ranking is the part that the policies share: a queue for each class and
// level, and the choice among the queues' oldest objects.
type ranking struct {
	entries  entries
	queues   [classCount][levelCount]queue
	demoted  queue
	pace     pace
	clock    uint64 // bytes admitted, plus one for each use so that stamps differ
	capacity uint64
}

func newRanking() ranking { return ranking{pace: evenPace()} }

func (r *ranking) Resize(capacityBytes uint64) { r.capacity = capacityBytes }

func (r *ranking) admit(id slab.ID, item Item, l level) {
	e := r.entries.At(id)
	*e = entry{tenant: item.Tenant, class: classOf(item.Class), level: l}
	r.clock += item.Size
	r.enqueue(id, e)
}

// touch makes id the youngest object of level l.
func (r *ranking) touch(id slab.ID, l level) {
	e := r.entries.At(id)
	r.dequeue(e)
	e.level, e.demoted = l, false
	r.enqueue(id, e)
}

func (r *ranking) remove(id slab.ID) {
	e := r.entries.At(id)
	r.dequeue(e)
	*e = entry{}
}

func (r *ranking) Demote(id slab.ID) {
	e := r.entries.At(id)
	r.dequeue(e)
	e.demoted = true
	r.enqueue(id, e)
}

func (r *ranking) Hold(id slab.ID) {
	e := r.entries.At(id)
	r.dequeue(e)
	e.held = true
}

func (r *ranking) Release(id slab.ID) {
	if e := r.entries.At(id); e.held {
		e.held = false
		r.queueOf(e).restore(&r.entries, id, e)
	}
}

func (r *ranking) Victim() slab.ID                { return r.victim(anyTenant) }
func (r *ranking) VictimOf(tenant uint16) slab.ID { return r.victim(int(tenant)) }

// victim compares the classes by plain age, so that no pace can undo a grace.
func (r *ranking) victim(tenant int) slab.ID {
	if f := r.demoted.oldest(tenant); f.id != slab.None {
		return f.id
	}
	var first front
	for class := range classCount {
		if f := r.victimInClass(class, tenant); f.id != slab.None {
			f.stamp += uint64(class) * classGracePools * r.capacity
			first = olderOf(first, f)
		}
	}
	return first.id
}

func (r *ranking) victimInClass(class, tenant int) (victim front) {
	greatest := -1.0
	for l := range levelCount {
		if f := r.queues[class][l].oldest(tenant); f.id != slab.None {
			if age := float64(r.clock-f.stamp) * r.pace[l]; age > greatest {
				victim, greatest = f, age
			}
		}
	}
	return victim
}

func (r *ranking) enqueue(id slab.ID, e *entry) {
	r.clock++
	e.stamp = r.clock
	if !e.held {
		r.queueOf(e).push(&r.entries, id, e)
	}
}

func (r *ranking) dequeue(e *entry) {
	if !e.held {
		r.queueOf(e).unlink(&r.entries, e)
	}
}

func (r *ranking) queueOf(e *entry) *queue {
	if e.demoted {
		return &r.demoted
	}
	return &r.queues[e.class][e.level]
}

func classOf(class object.Class) uint8 {
	switch class {
	case object.Low:
		return low
	case object.High:
		return high
	}
	return normal
}
