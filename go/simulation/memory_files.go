package simulation

import (
	"maps"
	"slices"
	"time"

	nodecore "mooncake_go/go/node/core"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// memoryFiles stand in for package memfiles: a segment and its catalog, which outlive a host's nodes.
type memoryFiles struct {
	*segment
	metas  map[object.Stamp]string
	legacy nodecore.Legacy
	// writtenUntil is when the last client that has opened a write will have made it.
	writtenUntil time.Duration
}

// Add now and then finds the files full.
func (f *memoryFiles) Add(stamp object.Stamp, meta string) bool {
	if stamp%32 == 0 {
		return false
	}
	f.metas[stamp] = meta
	return true
}

func (f *memoryFiles) Meta(stamp object.Stamp) string  { return f.metas[stamp] }
func (f *memoryFiles) SetSynced(synced object.Version) { f.legacy.Synced = synced }

func (f *memoryFiles) Witness(record wire.RemovalRecord) {
	f.legacy.Removals = append(f.legacy.Removals, record)
}

func (f *memoryFiles) Free(stamp object.Stamp) {
	delete(f.metas, stamp)
	f.segment.Free(stamp)
}

// openMemory gives a new node its segment and its core. On a host that keeps its memory, one
// life in five goes without, and so leaves the files behind the SSD.
func (n *node) openMemory() {
	w, h := n.world, n.host
	if !h.keepsMemory || w.oneIn(5) {
		n.segment = newSegment(w.setup.nodeCells)
		n.core = nodecore.New(w.now, nodecore.Config{Segment: n.segment})
		return
	}
	if h.files == nil {
		h.files = &memoryFiles{segment: newSegment(w.setup.nodeCells), metas: map[object.Stamp]string{}}
	}
	n.files, n.segment = h.files, h.files.segment
	n.core = nodecore.New(w.now, nodecore.Config{Segment: n.files, Catalog: n.files})
	n.takeOver()
}

func (n *node) takeOver() {
	w, f := n.world, n.files
	legacy := f.legacy
	legacy.ObjectCount = len(f.metas)
	stamps := slices.Sorted(maps.Keys(f.allocations))
	for _, stamp := range stamps {
		if f.metas[stamp] == "" {
			legacy.Unfinished = append(legacy.Unfinished, stamp)
		}
	}
	n.core.TakeOver(legacy)
	for _, stamp := range stamps {
		if meta, err := object.ParseMeta(f.metas[stamp]); err == nil {
			w.counts["objects taken over"]++
			n.core.Inherit(meta.Version, stamp)
			if f.damaged(stamp) {
				w.counts["damaged objects taken over"]++
				n.inheritedDamage = append(n.inheritedDamage, stamp)
			}
		}
	}
	wait := max(f.writtenUntil-w.now, 0) + time.Millisecond
	w.spawn(n.process, func(t *task) {
		t.sleep(wait)
		n.update((*nodecore.Core).FreeUnfinished)
	})
}

// verifyInherited now and then takes so long that masters come and go meanwhile.
func (n *node) verifyInherited(t *task, objects []nodecore.Object) (sound []bool) {
	t.sleep(t.upTo(pick(t.scheduler, time.Millisecond, 50*time.Millisecond, 3*time.Second)))
	for _, o := range objects {
		sound = append(sound, n.segment.intact(o.Stamp) && !n.segment.damaged(o.Stamp))
	}
	return sound
}

// outliveNode has a client make its write even if the node dies first, as one that has mapped the files can.
func (n *node) outliveNode(cells []int, v value, stall time.Duration) {
	w, f := n.world, n.files
	if f == nil {
		return
	}
	f.writtenUntil = max(f.writtenUntil, w.now+stall)
	w.after(stall, func() {
		if n.dead {
			w.counts["writes that outlive their node"]++
			f.fill(cells, v)
		}
	})
}
