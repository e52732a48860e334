package client

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"mooncake_go/go/guest"
	"mooncake_go/go/wire"
)

// maxKept bounds each generation of kept locations, at about 100 bytes each.
const (
	keptBits = 17
	maxKept  = 1<<keptBits - 1
)

// kept remembers locations for a moment, so that a lookup and the get that
// follows cost one round trip to the master. A location that has gone bad is
// harmless, since its stamp is gone too.
type kept struct {
	seed uint64

	mu sync.Mutex
	// Each generation is cleared in turn, so nothing is ever expired one by one.
	young, old generation
	turnedAt   time.Duration
}

// A generation appends its locations, and finds them through a table small
// enough to stay in the CPU's cache, which a map of them is not.
type generation struct {
	locations []keptLocation
	// slots has a hash's high bits above a location's index + 1. It is at most half full.
	slots  *[2 << keptBits]uint32
	warmth uint32
}

// slotOf returns the slot that has hash, or else the empty one where it would go.
func (g *generation) slotOf(hash xxh3.Uint128) (slot *uint32, tag uint32) {
	tag = uint32(hash.Hi) &^ maxKept
	for at := hash.Lo; ; at++ {
		slot = &g.slots[at%uint64(len(g.slots))]
		if *slot == 0 || *slot&^maxKept == tag && g.locations[*slot&maxKept-1].hash == hash {
			return slot, tag
		}
	}
}

// index makes the locations from first on findable.
func (g *generation) index(first int) {
	for _, l := range g.locations[first:] { // so that the cache misses overlap
		g.warmth += g.slots[l.hash.Lo%uint64(len(g.slots))]
	}
	for i := first; i < len(g.locations); i++ {
		slot, tag := g.slotOf(g.locations[i].hash)
		*slot = tag | uint32(i+1)
	}
}

func (g *generation) find(hash xxh3.Uint128) *keptLocation {
	if slot, _ := g.slotOf(hash); *slot != 0 {
		return &g.locations[*slot&maxKept-1]
	}
	return nil
}

func (g *generation) clear() {
	if len(g.locations) > 0 {
		clear(g.slots[:])
		g.locations = g.locations[:0]
	}
}

type keptLocation struct {
	hash    xxh3.Uint128 // of the key
	found   wire.Found
	nearest wire.Replica
	until   time.Duration
}

func (k *kept) init() {
	k.seed = rand.Uint64()
	k.young.slots, k.old.slots = new([2 << keptBits]uint32), new([2 << keptBits]uint32)
}

// keep remembers what a lookup sent at asked has found.
func (k *kept) keep(keys []string, locations []Location, asked time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if asked-k.turnedAt > wire.KeepLocations || len(k.young.locations)+len(keys) > maxKept {
		k.old.clear()
		k.young, k.old, k.turnedAt = k.old, k.young, asked
	}
	defer k.young.index(len(k.young.locations))
	for i := range locations {
		if l := &locations[i]; l.Err == nil && l.keepable() {
			k.young.locations = append(k.young.locations, keptLocation{xxh3.HashString128Seed(keys[i], k.seed), l.found, l.replicas[0], l.until})
		}
	}
}

// find fills in the locations that are still kept for gets, and returns the others' indexes.
func (k *kept) find(gets []Get, locations []Location) (missing []int) {
	now := guest.BootTime()
	var nearest []wire.Replica
	k.mu.Lock()
	defer k.mu.Unlock()
	for i := range gets {
		if gets[i].Err != nil {
			continue
		}
		hash := xxh3.HashString128Seed(gets[i].Key, k.seed)
		l := k.young.find(hash)
		if l == nil {
			l = k.old.find(hash)
		}
		if l == nil || now >= l.until {
			missing = append(missing, i)
			continue
		}
		if nearest == nil {
			nearest = make([]wire.Replica, len(gets))
		}
		nearest[i] = l.nearest
		locations[i] = Location{found: l.found, replicas: nearest[i : i+1], kept: true}
	}
	return missing
}
