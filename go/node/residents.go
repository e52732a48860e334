package node

import (
	"math/bits"

	"mooncake_go/go/index"
	"mooncake_go/go/object"
	"mooncake_go/go/slab"
	"mooncake_go/go/wire"
)

// residents are the objects in memory, each with its object.Meta's encoding. A
// map of them would have the garbage collector of an engine's process scan them all.
type residents struct {
	index.Table[resident]
}

type resident struct {
	version object.Version
	stamp   object.Stamp
}

func hashOf(v object.Version) uint64 {
	high, low := bits.Mul64(v.Counter^0xa0761d6478bd642f, v.Epoch^0xe7037ed1a0b428db)
	high, low = bits.Mul64(high^low, 0x9e3779b97f4a7c15)
	return high ^ low
}

func (r *residents) find(version object.Version) slab.ID {
	return r.FindFunc(hashOf(version), func(id slab.ID) bool { return r.At(id).version == version })
}

func (r *residents) add(version object.Version, stamp object.Stamp, meta string) {
	*r.At(r.Add(index.Name{Hash: hashOf(version), Text: meta})) = resident{version, stamp}
}

func (r *residents) meta(id slab.ID) string { return r.Name(id).Text }

// warm prepares for finding the first few of some writes.
func (r *residents) warm(writes []wire.WriteObject) {
	hashes := make([]uint64, 0, index.WarmBatch)
	for _, w := range writes[:min(len(writes), index.WarmBatch)] {
		hashes = append(hashes, hashOf(w.Version))
	}
	r.Warm(new([index.WarmBatch]slab.ID), hashes)
}
