package client

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"mooncake_go/go/object"
	"mooncake_go/go/wire"
)

// maxKept bounds each generation of kept locations, at about 100 bytes each.
const maxKept = 1 << 17

// kept remembers locations for a moment, so that a lookup and the get that
// follows cost one round trip to the master. A location that has gone bad is
// harmless, since its stamp is gone too.
type kept struct {
	seed uint64

	mu sync.Mutex
	// Each generation is cleared in turn, so nothing is ever expired one by one.
	young, old map[xxh3.Uint128]keptLocation
	turnedAt   time.Duration
}

type keptLocation struct {
	found   wire.Found
	nearest wire.Replica
	until   time.Duration
}

// bootTime goes on while the host is suspended, as the master's wait does.
func bootTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every Linux that Go runs on has it
	return time.Duration(now.Nano())
}

func (k *kept) init() {
	k.seed = rand.Uint64()
	k.young, k.old = map[xxh3.Uint128]keptLocation{}, map[xxh3.Uint128]keptLocation{}
}

// keep remembers what a lookup sent at asked has found, for ttl from then.
func (k *kept) keep(keys []string, locations []Location, asked, ttl time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if asked-k.turnedAt > wire.KeepLocations || len(k.young)+len(keys) > maxKept {
		clear(k.old)
		k.young, k.old, k.turnedAt = k.old, k.young, asked
	}
	for i := range locations {
		// A file has no stamp, and another host may go on seeing one that is deleted.
		if l := &locations[i]; l.Err == nil && l.replicas[0].Tier != object.DFS {
			k.young[xxh3.HashString128Seed(keys[i], k.seed)] = keptLocation{l.found, l.replicas[0], asked + ttl}
		}
	}
}

// find fills in the locations that are still kept for gets, and returns the others' indexes.
func (k *kept) find(gets []Get, locations []Location) (missing []int) {
	now := bootTime()
	var nearest []wire.Replica
	k.mu.Lock()
	defer k.mu.Unlock()
	for i := range gets {
		if gets[i].Err != nil {
			continue
		}
		hash := xxh3.HashString128Seed(gets[i].Key, k.seed)
		l, ok := k.young[hash]
		if !ok {
			l = k.old[hash]
		}
		if now >= l.until {
			missing = append(missing, i)
			continue
		}
		if nearest == nil {
			nearest = make([]wire.Replica, len(gets))
		}
		nearest[i] = l.nearest
		locations[i] = Location{found: l.found, replicas: nearest[i : i+1]}
	}
	return missing
}
