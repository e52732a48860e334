package catalog

import "mooncake_go/go/master/slab"

// MaxTombstones bounds the removals remembered, at about 60 bytes each.
const MaxTombstones = 1 << 22

// tombstones remember removals for nodes that were away. They go by the key's
// hash alone: a collision drops a cached object, and never keeps a removed one.
type tombstones struct {
	marks map[uint64]uint64 // the key's versions before this mark are removed
	// A circular queue of them, oldest first.
	queue       slab.Array[tombstone]
	first, size uint32
	// horizon is the mark before which removals may have been forgotten.
	horizon uint64
}

type tombstone struct {
	hash, mark uint64
	recorded   uint64 // the counter by then, which for an upsert is past its mark
	at         Instant
}

func (c *Catalog) bury(now Instant, hash, mark uint64) {
	t := &c.tombstones
	if t.size == MaxTombstones {
		t.forgetOldest(now)
	}
	if t.marks == nil {
		t.marks = map[uint64]uint64{}
	}
	t.marks[hash] = mark
	*t.queue.At(slab.ID((t.first + t.size) % MaxTombstones)) = tombstone{hash, mark, c.issue().Counter, now}
	t.size++
}

// forgetOldest forgets one tombstone from cutoff or earlier, if there is one.
func (t *tombstones) forgetOldest(cutoff Instant) bool {
	if t.size == 0 {
		return false
	}
	oldest := t.queue.At(slab.ID(t.first))
	if oldest.at > cutoff && t.size < MaxTombstones {
		return false
	}
	if t.marks[oldest.hash] == oldest.mark { // else a newer one stands in for it
		delete(t.marks, oldest.hash)
		t.horizon = oldest.recorded
	}
	t.first, t.size = (t.first+1)%MaxTombstones, t.size-1
	return true
}
