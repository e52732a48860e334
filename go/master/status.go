package master

import (
	"cmp"
	"time"

	"mooncake_go/go/master/retention"
	"mooncake_go/go/object"
	"mooncake_go/go/wire"
)

// A status is the cluster at a glance, for `mooncake-go status`.
type status struct {
	Version           string              `json:"version"`
	UptimeSeconds     float64             `json:"uptime_seconds"`
	EvictionPolicy    string              `json:"eviction_policy"`
	Objects           uint64              `json:"objects"`
	Tiers             []tierStatus        `json:"tiers"`
	Nodes             []nodeStatus        `json:"nodes"`
	Tenants           []tenantStatus      `json:"tenants"`
	Evictions         uint64              `json:"evictions"`
	RangedBytes       uint64              `json:"ranged_bytes"`
	RangedObjectBytes uint64              `json:"ranged_object_bytes"`
	Cache             wire.CacheStats     `json:"cache"`
	Sessions          []wire.SessionStats `json:"sessions"`
}

type fill struct {
	Objects   uint64 `json:"objects"`
	UsedBytes uint64 `json:"used_bytes"`
}

type tierStatus struct {
	Tier string `json:"tier"`
	fill
	CapacityBytes uint64 `json:"capacity_bytes"`
}

type nodeStatus struct {
	Name string `json:"name"`
	fill
	CapacityBytes    uint64 `json:"capacity_bytes"`
	SSDUsedBytes     uint64 `json:"ssd_used_bytes"`
	SSDCapacityBytes uint64 `json:"ssd_capacity_bytes"`
}

type tenantStatus struct {
	Tenant string `json:"tenant"`
	fill
	QuotaBytes uint64 `json:"quota_bytes"`
}

func (m *Master) status() *status {
	stats := m.catalog.Stats()
	usage := stats.Usage()
	s := &status{
		Version:           wire.Release,
		UptimeSeconds:     time.Since(m.started).Seconds(),
		EvictionPolicy:    cmp.Or(m.config.EvictionPolicy, retention.Default),
		Objects:           stats.Objects,
		Nodes:             []nodeStatus{},
		Tenants:           []tenantStatus{},
		Evictions:         stats.EvictedFromMemory().Objects,
		RangedBytes:       uint64(usage[wire.RangedBytes]),
		RangedObjectBytes: uint64(usage[wire.RangedObjectBytes]),
		Cache:             stats.Cache(),
		Sessions:          m.catalog.TopSessions(defaultTopSessions),
	}
	for tier, held := range stats.Held() {
		s.Tiers = append(s.Tiers, tierStatus{object.Tier(tier).String(), fill{held.Objects, stats.Used[tier]}, stats.Capacity[tier]})
	}
	for _, n := range stats.Nodes {
		s.Nodes = append(s.Nodes, nodeStatus{
			n.Name, fill{n.Held[object.Memory].Objects, n.Used}, n.Capacity, n.Status.SSDUsed, n.Status.SSDCapacity,
		})
	}
	for i := range stats.Tenants {
		t := &stats.Tenants[i]
		s.Tenants = append(s.Tenants, tenantStatus{t.Name, fill{t.Objects, t.Charged}, t.Quota})
	}
	return s
}
