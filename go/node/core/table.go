package core

import (
	"mooncake_go/go/internal/index"
	"mooncake_go/go/internal/slab"
	"mooncake_go/go/protocol/object"
)

// An objectTable has the objects in memory, each with its object.Meta's encoding unless a
// Catalog has that. A Go map would have the garbage collector of an engine's process scan them all.
type objectTable struct {
	index.Table[row]
}

type row struct {
	version object.Version
	stamp   object.Stamp
}

func (t *objectTable) find(version object.Version) slab.ID {
	return t.FindFunc(version.Hash(), func(id slab.ID) bool { return t.At(id).version == version })
}

func (t *objectTable) add(version object.Version, stamp object.Stamp, meta string) {
	*t.At(t.Add(index.Name{Hash: version.Hash(), Text: meta})) = row{version, stamp}
}

// A writeTable has the writes under way. Go's maps have a faster path for keys of one word.
type writeTable map[uint64]*write

// keyOf differs for all versions of an epoch. Should two of different epochs collide, the later write is refused.
func keyOf(version object.Version) uint64 { return version.Counter ^ version.Epoch*0x9e3779b97f4a7c15 }

func (t writeTable) find(version object.Version) *write {
	if w := t[keyOf(version)]; w != nil && w.version == version {
		return w
	}
	return nil
}

func (t writeTable) hasPlaceFor(version object.Version) bool { return t[keyOf(version)] == nil }

func (t writeTable) add(w *write) { t[keyOf(w.version)] = w }

func (t writeTable) remove(w *write) { delete(t, keyOf(w.version)) }

// lookahead prefetches the rows of items, for a loop that finds them in order.
func lookahead[T any](t *objectTable, items []T, version func(T) object.Version) index.Lookahead {
	hashes := make([]uint64, len(items))
	for i, item := range items {
		hashes[i] = version(item).Hash()
	}
	return index.NewLookahead(t, hashes)
}
