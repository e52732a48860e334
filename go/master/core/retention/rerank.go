package retention

import (
	"container/heap"

	"mooncake_go/go/internal/slab"
)

// Readmitted replicas come in any order, and their ranks lie among those of the rest.
// They wait in a heap, and are then merged into their queues in one pass, oldest first.

// returners is a heap.Interface of the replicas that wait, oldest first. It may
// still list some that have since been used or removed.
type returners struct {
	items slab.Array[front]
	count int
}

func (h *returners) at(i int) *front    { return h.items.Existing(slab.ID(i)) }
func (h *returners) Len() int           { return h.count }
func (h *returners) Less(i, j int) bool { return h.at(i).stamp < h.at(j).stamp }
func (h *returners) Swap(i, j int)      { *h.at(i), *h.at(j) = *h.at(j), *h.at(i) }

// Push takes the item that is already past the end, which spares it an allocation.
func (h *returners) Push(any) { h.count++ }

func (h *returners) Pop() any {
	h.count--
	return nil
}

// await keeps a replica out of its queue until Rerank.
func (r *ranking) await(id slab.ID, e *entry) {
	e.flags |= returning
	if r.returners == nil {
		r.returners = new(returners)
	}
	*r.returners.items.At(slab.ID(r.returners.count)) = front{e.stamp, id}
	heap.Push(r.returners, nil)
}

func (r *ranking) Rerank(budget int) (spent int) {
	for ; r.returners != nil && spent < budget; spent++ {
		next := *r.returners.at(0)
		if e := r.replicas.at(next.id); e.flags&returning != 0 && e.stamp == next.stamp {
			placed := r.queueOf(e).merge(&r.replicas, next.id, e)
			if !placed {
				continue
			}
			e.flags &^= returning
		}
		heap.Pop(r.returners)
		if r.returners.count == 0 {
			r.returners = nil
		}
	}
	return spent
}

// merge adds e at the rank of its stamp if its lists' cursors have got there, and else moves them one on.
func (q *queue) merge(all *replicas, id slab.ID, e *entry) (placed bool) {
	var places [axisCount]link
	placed = true
	for a := range axisCount {
		l := q.listOf(a, e)
		if l.cursor != slab.None && all.at(l.cursor).stamp > e.stamp {
			l.cursor = slab.None
		}
		places[a] = link{older: l.cursor, younger: l.oldest}
		if l.cursor != slab.None {
			places[a].younger = all.at(l.cursor).links[a].younger
		}
		if next := places[a].younger; next != slab.None && all.at(next).stamp <= e.stamp {
			l.cursor, placed = next, false
		}
	}
	if placed {
		for a := range axisCount {
			q.link(all, a, id, e, places[a])
			q.listOf(a, e).cursor = id
		}
	}
	return placed
}
