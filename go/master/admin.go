package master

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"mooncake_go/go/master/catalog"
	"mooncake_go/go/object"
	"mooncake_go/go/wire"
)

// These endpoints keep the shapes of Mooncake's. No address is ever given out,
// so the fields for one are 0.

func (m *reign) segmentNames(*http.Request) (any, error) {
	var names []string
	for _, node := range m.catalog.Members().Nodes {
		names = append(names, node.Name)
	}
	return lines(slices.Values([][]string{names})), nil
}

func (m *reign) allKeys(r *http.Request) (any, error) {
	return lines(m.catalog.Keys(tenantOf(r))), nil
}

// describeKey lists a key's replicas by tier.
func (m *reign) describeKey(tenant, key string) (map[string][]fields, error) {
	stat, err := m.catalog.Stat(m.now(), &wire.Subject{Tenant: tenant, Name: key})
	if err == nil && stat.Size == 0 {
		err = object.NotFound
	}
	byTier := map[string][]fields{"memory": {}, "ssd": {}, "dfs": {}}
	for _, r := range stat.Replicas {
		byTier[r.Tier] = append(byTier[r.Tier], fields{"size_": stat.Size, "buffer_address_": 0, "protocol_": "tcp", "transport_endpoint_": r.Node})
	}
	return byTier, err
}

func (m *reign) queryKey(r *http.Request) (any, error) {
	key := r.URL.Query().Get("key")
	_, leaseErr := m.catalog.Lookup(m.now(), &wire.Lookup{Tenant: tenantOf(r), Keys: []string{key}})
	replicas, err := m.describeKey(tenantOf(r), key)
	return fields{"success": true, "data": replicas["memory"]}, cmp.Or(leaseErr, err)
}

func (m *reign) queryKeys(r *http.Request) (any, error) {
	keys, err := parameter(r, "keys")
	data := fields{}
	for key := range strings.SplitSeq(keys, ",") {
		if replicas, err := m.describeKey(tenantOf(r), key); err != nil {
			data[key] = fields{"ok": false, "error": err.Error()}
		} else {
			data[key] = fields{"ok": true, "values": replicas["memory"], "local_disk_values": replicas["ssd"], "disk_values": replicas["dfs"]}
		}
	}
	return fields{"success": true, "data": data}, err
}

func (m *reign) segmentOf(r *http.Request) (catalog.NodeStats, error) {
	name, err := parameter(r, "segment")
	for _, n := range m.catalog.Stats().Nodes {
		if n.Name == name {
			return n, nil
		}
	}
	return catalog.NodeStats{}, cmp.Or(err, object.Errorf(object.NoSegment, "there is no segment %q", name))
}

func (m *reign) querySegment(r *http.Request) (any, error) {
	n, err := m.segmentOf(r)
	return text(fmt.Sprintf("%s\nUsed(bytes): %d\nCapacity(bytes) : %d\n", n.Name, n.Used, n.Capacity)), err
}

func segmentState(n *catalog.NodeStats) (number int, name string) {
	switch {
	case n.Status.Retiring:
		return 4, "GRACEFULLY_UNMOUNTING"
	case n.Draining && n.Idle:
		return 3, "DRAINED"
	case n.Draining:
		return 2, "DRAINING"
	}
	return 1, "OK"
}

func (m *reign) segmentStatus(r *http.Request) (any, error) {
	n, err := m.segmentOf(r)
	number, name := segmentState(&n)
	return fields{"success": true, "segment": n.Name, "status": number, "status_name": name}, err
}

func (m *reign) segmentDetails(*http.Request) (any, error) {
	segments := []fields{}
	for _, n := range m.catalog.Stats().Nodes {
		_, state := segmentState(&n)
		id := formatID(wire.TaskID{Low: uint64(n.ID)})
		segments = append(segments, fields{
			"segment_name": n.Name, "segment_id": id, "client_id": id, "base_address": "0x0", "te_endpoint": n.Address, "protocol": "tcp",
			"size_bytes": n.Capacity, "size_human": humanize.IBytes(n.Capacity), "status": state,
			"allocator_used_bytes": n.Used, "allocator_capacity_bytes": n.Capacity,
			"allocator_usage_percent": 100 * float64(n.Used) / float64(n.Capacity),
		})
	}
	return fields{"total_segments": len(segments), "segments": segments}, nil
}

// removeAllOverHTTP empties one tenant or, if none is named, all.
func (m *reign) removeAllOverHTTP(r *http.Request) (any, error) {
	names := []string{tenantOf(r)}
	if r.URL.Query().Get("tenant_id") == "" {
		for _, t := range m.catalog.Stats().Tenants {
			names = append(names, t.Name)
		}
	}
	var total uint64
	for _, name := range names {
		count, err := m.removeAll(name)
		if err != nil {
			return nil, err
		}
		total += count
	}
	return fields{"success": true, "removed_count": total}, nil
}

func (m *reign) quotas(r *http.Request) (any, error) {
	name, all := r.URL.Query().Get("tenant_id"), []fields{}
	for _, t := range m.catalog.Stats().Tenants {
		quota := fields{
			"tenant_id": t.Name, "requested_quota_bytes": t.Quota, "effective_quota_bytes": t.Quota, "charged_bytes": t.Charged,
			"admission_closed": m.config.QuotaRequired && t.Quota == 0, "over_quota": t.Quota > 0 && t.Charged > t.Quota,
			"has_explicit_policy": t.Quota > 0,
		}
		if t.Quota == 0 && t.Objects == 0 {
			continue
		} else if t.Name == name {
			return fields{"success": true, "data": quota}, nil
		}
		all = append(all, quota)
	}
	if name != "" {
		return nil, object.Errorf(object.NoTenant, "tenant %q has no quota and no objects", name)
	}
	return fields{"success": true, "data": all}, nil
}

func (m *reign) putQuota(r *http.Request) (any, error) {
	var request struct {
		Bytes uint64 `json:"requested_quota_bytes"`
	}
	if err := readJSON(r, &request); err != nil {
		return nil, err
	}
	if request.Bytes == 0 || request.Bytes > math.MaxInt64 {
		return nil, object.Errorf(object.Invalid, "requested_quota_bytes must be from 1 to 2^63 - 1")
	}
	if err := m.setQuota(r, request.Bytes); err != nil {
		return nil, err
	}
	return m.quotas(r)
}

func (m *reign) deleteQuota(r *http.Request) (any, error) {
	last, err := m.quotas(r)
	if err != nil {
		return nil, err
	}
	return last, m.setQuota(r, 0)
}

// setQuota changes a quota, and saves them all. If their file can't be written, nothing has changed.
func (m *reign) setQuota(r *http.Request, quota uint64) error {
	name, err := parameter(r, "tenant_id")
	if err != nil {
		return err
	}
	m.quotaEdits.Lock()
	defer m.quotaEdits.Unlock()
	quotas := map[string]uint64{}
	for _, t := range m.catalog.Stats().Tenants {
		if t.Quota > 0 {
			quotas[t.Name] = t.Quota
		}
	}
	if err := m.catalog.SetQuota(name, quota); err != nil || m.config.SaveQuotas == nil {
		return cmp.Or(err, m.record())
	}
	before := quotas[name]
	quotas[name] = quota
	if quota == 0 {
		delete(quotas, name)
	}
	if err := m.config.SaveQuotas(quotas); err != nil {
		return cmp.Or(m.catalog.SetQuota(name, before), err)
	}
	return m.record()
}
