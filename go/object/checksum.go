package object

import (
	"iter"
	"sync"

	"github.com/zeebo/xxh3"
)

// PartBytes is how much of an object one checksum covers. A part fits the L2
// cache, so checking it beside its copy costs no second trip to memory.
const PartBytes = 64 << 10

// PartCount is the number of checksums of an object of the given size.
func PartCount(size uint64) int { return int((size + PartBytes - 1) / PartBytes) }

// A Step is the share of a range that lies in one part.
type Step struct {
	Range
	Part  int
	Whole bool // the step covers its part, so its checksum can be verified
}

// Steps cuts ranges, which lie within an object of the given size, at the
// boundaries of its parts.
func Steps(ranges []Range, size uint64) iter.Seq[Step] {
	return func(yield func(Step) bool) {
		for _, r := range ranges {
			for at := r.Offset; at < r.End(); {
				start := at &^ (PartBytes - 1)
				end := min(start+PartBytes, size)
				length := min(end, r.End()) - at
				if !yield(Step{Range{at, length}, int(at / PartBytes), length == end-start}) {
					return
				}
				at += length
			}
		}
	}
}

var hashers = sync.Pool{New: func() any { return xxh3.New() }}

// Checksum is the XXH3-64 of b's bytes, however they are cut into pieces.
func (b Buffers) Checksum() uint64 {
	if len(b) == 1 {
		return xxh3.Hash(b[0])
	}
	hasher := hashers.Get().(*xxh3.Hasher)
	defer hashers.Put(hasher)
	hasher.Reset()
	for _, piece := range b {
		_, _ = hasher.Write(piece) // never fails
	}
	return hasher.Sum64()
}
