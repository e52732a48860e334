package keys

import (
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"mooncake_go/go/internal/index"
	"mooncake_go/go/master/core/misses"
	"mooncake_go/go/master/core/sample"
	"mooncake_go/go/master/core/work"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

// TenantIdleTime is how long an empty tenant keeps its counters without a call.
// It is freed sooner if another needs its place.
const TenantIdleTime = 10 * time.Minute

// A TenantID is a small number for a tenant. It is reused once the tenant is freed.
type TenantID = uint16

// Counters are what a tenant has done.
type Counters struct {
	Puts, Removes       uint64
	Expirations         uint64
	Lookups, LookupHits uint64
	Misses              misses.Counts
	Traffic             sample.Traffic
	Usage               wire.Usage
}

// Add adds other to c.
func (c *Counters) Add(other *Counters) {
	c.Puts += other.Puts
	c.Removes += other.Removes
	c.Expirations += other.Expirations
	c.Lookups += other.Lookups
	c.LookupHits += other.LookupHits
	for reason, count := range other.Misses {
		c.Misses[reason] += count
	}
	c.Traffic.Add(&other.Traffic)
	c.Usage.Add(other.Usage[:])
}

// TenantStats are what a tenant has, and has done.
type TenantStats struct {
	Name        string
	Quota       uint64 // bytes of memory; 0 for no limit
	Objects     uint64
	Tokens      object.Tokens
	Held        [object.TierCount]Holding
	StagingPeak uint64
	Counters
}

// A Tenant is a namespace. A pointer to one lasts for the step, or from
// BeginWrite to EndWrite.
type Tenant struct {
	TenantStats
	ID       TenantID
	seed     uint64
	calledAt work.Instant
	writes   int
	sessions int
	models   []ModelStats // by modelID
}

type tenants struct {
	byID   []*Tenant // nil if free
	byName map[string]*Tenant
	latest *Tenant  // to be found by name, which an inventory does for each object; may be nil
	freed  Counters // the sum of those that were freed, so that the cluster's totals never fall
	models int      // with a name, of all tenants
}

// Named returns the index's name for one of the tenant's keys, groups or sessions.
func (t *Tenant) Named(text string) index.Name {
	return index.Name{Hash: xxh3.HashStringSeed(text, t.seed), Scope: t.ID, Text: text}
}

// hashOf returns the hash that Named gave a text.
func (x *Index) hashOf(tenant TenantID, text []byte) uint64 {
	return xxh3.HashSeed(text, x.tenants.byID[tenant].seed)
}

func (t *Tenant) empty() bool { return t.Objects == 0 && t.writes == 0 && t.Quota == 0 }

// HashKey is HashKeys for one key.
func (x *Index) HashKey(tenant, key string) uint64 { return xxh3.HashStringSeed(key, x.seedOf(tenant)) }

// HashKeys returns the hashes of a tenant's keys. It reads nothing that changes
// in service, so it needs no lock.
func (x *Index) HashKeys(tenant string, keys []string) []uint64 {
	seed := x.seedOf(tenant)
	hashes := make([]uint64, len(keys))
	for i, key := range keys {
		hashes[i] = xxh3.HashStringSeed(key, seed)
	}
	return hashes
}

func (x *Index) seedOf(tenant string) uint64 { return xxh3.HashStringSeed(tenant, x.seed) }

// Seed is that of the index's hashes.
func (x *Index) Seed() uint64 { return x.seed }

// Reseed replaces the seed of an index that has not served yet.
func (x *Index) Reseed(seed uint64) {
	x.seed = seed
	for t := range x.Tenants {
		t.seed = x.seedOf(t.Name)
	}
}

// Tenant returns the tenant of that name, which begins to exist on first use.
func (x *Index) Tenant(now work.Instant, name string) (*Tenant, error) {
	all := &x.tenants
	if t := x.KnownTenant(name); t != nil {
		t.calledAt = now
		return t, nil
	}
	if err := object.CheckTenant(name); err != nil {
		return nil, err
	}
	if len(all.byName) == object.MaxTenants && !x.freeIdlestTenant() {
		return nil, object.OverLimit("the number of tenants with objects or a quota", object.MaxTenants+1,
			"MaxTenants", object.MaxTenants)
	}
	id := slices.Index(all.byID, nil)
	if id < 0 {
		id, all.byID = len(all.byID), append(all.byID, nil)
	}
	t := &Tenant{ID: TenantID(id), seed: x.seedOf(name), calledAt: now, models: []ModelStats{{Name: OtherModels}}}
	t.Name = strings.Clone(name)
	all.byID[id], all.byName[t.Name] = t, t
	return t, nil
}

// KnownTenant returns the tenant of that name, or nil.
func (x *Index) KnownTenant(name string) *Tenant {
	all := &x.tenants
	if all.latest == nil || all.latest.Name != name {
		all.latest = all.byName[name]
	}
	return all.latest
}

// TenantOf returns an object's tenant.
func (x *Index) TenantOf(e Entry) *Tenant { return x.tenants.byID[e.Tenant] }

// Tenants yields the tenants, in the order of their IDs.
func (x *Index) Tenants(yield func(*Tenant) bool) {
	for _, t := range x.tenants.byID {
		if t != nil && !yield(t) {
			return
		}
	}
}

// FreedTenants sums the counters of the tenants that have been freed.
func (x *Index) FreedTenants() Counters { return x.tenants.freed }

// FreeIdleTenants frees those that have been empty and uncalled for
// TenantIdleTime, and reports whether it is done.
func (x *Index) FreeIdleTenants(s *work.Step) bool {
	for t := range x.Tenants {
		if !t.empty() || s.Now < t.calledAt.Add(TenantIdleTime) {
			continue
		}
		if s.Exhausted() {
			return false
		}
		s.Spend(1 + min(t.sessions, 1)*x.sessions.recentCount)
		x.freeTenant(t)
	}
	return true
}

func (x *Index) freeIdlestTenant() bool {
	var idlest *Tenant
	for t := range x.Tenants {
		if t.empty() && (idlest == nil || t.calledAt < idlest.calledAt) {
			idlest = t
		}
	}
	if idlest != nil {
		x.freeTenant(idlest)
	}
	return idlest != nil
}

func (x *Index) freeTenant(t *Tenant) {
	x.forgetSessionsOf(t)
	x.tenants.models -= len(t.models) - 1
	x.tenants.freed.Add(&t.Counters)
	x.tenants.byID[t.ID], x.tenants.latest = nil, nil
	delete(x.tenants.byName, t.Name)
}
