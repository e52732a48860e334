package index

import (
	"slices"
	"unsafe"

	"mooncake_go/go/internal/slab"
)

const (
	// A shard grows by itself, so the longest pause is 1/4096 of a rehash.
	shardBits = 12
	minSlots  = 8

	// slotBytes is about what the slots take for each ID. A shard grows by a
	// quarter once it is four fifths full, so that few of them are empty.
	slotBytes = 12
	// maxSpareSlots follow the last home, for the run that passes it. One that passes those too has its shard copied.
	maxSpareSlots = 32
	// usualProbes is how much of a run of slots is worth fetching.
	usualProbes = 8
)

// slots finds IDs by hash. It keeps only a part of each hash, so its user tells those apart that share it.
type slots struct {
	shards [1 << shardBits]shard
	// expectedHomes is what each shard is likely to need. Up to that it grows fourfold.
	expectedHomes uint32
}

// A shard is an open-addressed table with ordered linear probing: its slots are in the order of their
// tags, each at its home or as soon after it as there is room. So the search for a new key, which
// every put makes, ends as early as that for an old one.
type shard struct {
	slots []slot // the last is empty
	homes uint32
	count uint32
}

type slot struct {
	tag uint32 // the hash's low half, which also gives the home position
	id  slab.ID
}

func (all *slots) shardOf(hash uint64) *shard { return &all.shards[hash>>(64-shardBits)] }

func (s *shard) home(tag uint32) int { return int(uint64(tag) * uint64(s.homes) >> 32) }

// seek returns the position of the first slot with tag, or of where that would go.
func (s *shard) seek(tag uint32) int {
	at := s.home(tag)
	for s.slots[at].id != slab.None && s.slots[at].tag < tag {
		at++
	}
	return at
}

// find returns the ID that was added with hash and that matches, or slab.None.
func (all *slots) find(hash uint64, matches func(slab.ID) bool) slab.ID {
	s, tag := all.shardOf(hash), uint32(hash)
	if s.count == 0 {
		return slab.None
	}
	for at := s.seek(tag); s.slots[at].tag == tag && s.slots[at].id != slab.None; at++ {
		if matches(s.slots[at].id) {
			return s.slots[at].id
		}
	}
	return slab.None
}

func (all *slots) expect(ids int) {
	all.expectedHomes = uint32(ids * slotBytes / int(unsafe.Sizeof(slot{})) >> shardBits)
}

func (all *slots) add(hash uint64, id slab.ID) {
	s, entry := all.shardOf(hash), slot{uint32(hash), id}
	s.count++
	if 5*s.count > 4*s.homes {
		s.grow(max(s.homes+max(s.homes/4, minSlots), min(4*s.homes, all.expectedHomes)))
	}
	for at := s.seek(entry.tag); entry.id != slab.None; at++ {
		entry = s.swap(at, entry)
	}
}

// swap puts an entry at a position, and returns what was there.
func (s *shard) swap(at int, entry slot) (old slot) {
	if at == len(s.slots)-1 {
		s.slots = append(s.slots, slot{})
	}
	old, s.slots[at] = s.slots[at], entry
	return old
}

func (s *shard) grow(homes uint32) {
	old, spare := s.slots, min(minSlots+s.homes/16, maxSpareSlots)
	s.slots = slices.Grow([]slot(nil), int(homes+spare))
	s.slots = s.slots[:cap(s.slots)] // the allocator has rounded it up
	s.homes = uint32(len(s.slots)) - spare
	at := -1
	for _, entry := range old {
		if entry.id != slab.None {
			at = max(at+1, s.home(entry.tag))
			s.swap(at, entry)
		}
	}
}

func (all *slots) remove(hash uint64, id slab.ID) {
	s := all.shardOf(hash)
	hole := s.home(uint32(hash))
	for s.slots[hole].id != id {
		hole++
	}
	for ; s.slots[hole+1].id != slab.None && s.home(s.slots[hole+1].tag) <= hole; hole++ {
		s.slots[hole] = s.slots[hole+1]
	}
	s.slots[hole] = slot{}
	s.count--
}

// prefetch fetches the slots of at most slab.PrefetchRecords hashes, and appends the IDs that they likely mean.
func (all *slots) prefetch(hashes []uint64, likely []slab.ID) []slab.ID {
	var p slab.Prefetch
	for _, hash := range hashes {
		p.Add(unsafe.Pointer(all.shardOf(hash)))
	}
	p.Start(unsafe.Sizeof(shard{}))

	for _, hash := range hashes {
		if s := all.shardOf(hash); s.count > 0 {
			p.Add(unsafe.Pointer(&s.slots[s.home(uint32(hash))]))
		}
	}
	p.Start(usualProbes * unsafe.Sizeof(slot{}))

	for _, hash := range hashes {
		if s := all.shardOf(hash); s.count > 0 {
			if first := s.slots[s.seek(uint32(hash))]; first.tag == uint32(hash) && first.id != slab.None {
				likely = append(likely, first.id)
			}
		}
	}
	return likely
}
