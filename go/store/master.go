package store

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"mooncake_go/go/master"
	"mooncake_go/go/master/catalog"
	"mooncake_go/go/master/retention"
	"mooncake_go/go/object"
	"mooncake_go/go/store/settings"
	"mooncake_go/go/wire"
)

// DaemonSettings start a master or a node.
type DaemonSettings struct {
	Args []string     `json:"args"`
	Env  settings.Env `json:"env"`
	// Embedded is for a process that has other work: the defaults are free
	// loopback ports, and only warnings are logged.
	Embedded bool `json:"embedded"`
}

func (s *DaemonSettings) startLogging() error {
	if s.Embedded {
		return startLogging(s.Env, slog.LevelWarn)
	}
	return startLogging(s.Env, slog.LevelInfo)
}

type masterFlags struct {
	master.Config
	host, httpHost  string
	port, httpPort  uint16
	promote         bool
	root, clusterID string
	offload         bool
}

func (f *masterFlags) table(embedded bool) settings.Flags {
	host, port, httpPort := "0.0.0.0", "50051", "9003"
	if embedded {
		host, port, httpPort = "127.0.0.1", "0", "0"
	}
	text, boolean, whole16 := settings.ParseText, settings.ParseBool, settings.ParseWhole[uint16]
	ms, seconds := settings.DurationIn(time.Millisecond), settings.DurationIn(time.Second)
	return settings.Flags{
		settings.Bind(&f.host, text, "rpc_address", host, "where clients and nodes connect"),
		settings.Bind(&f.port, whole16, "rpc_port", port, "its port; 0 takes any"),
		settings.Bind(&f.httpHost, text, "metrics_host", host, "where /metrics, /health and the API are served"),
		settings.Bind(&f.httpPort, whole16, "metrics_port", httpPort, "its port; 0 takes any"),
		settings.Bind(&f.EvictionPolicy, settings.OneOf(retention.Default, "lru"), "eviction_policy", retention.Default, "density or lru"),
		settings.Bind(&f.Watermark, settings.ParseRatio, "eviction_high_watermark_ratio", "0.99", "the share of memory that is kept full"),
		settings.Bind(&f.Placement, settings.OneOf(catalog.Placements...), "allocation_strategy", "random",
			"random, free_ratio_first, ssd_free_ratio_first or local_first"),
		settings.Bind(&f.LeaseTTL, ms, "default_kv_lease_ttl", "10s", "how long a hit is safe from eviction (a bare number is ms)"),
		settings.Bind(&f.SoftPinTTL, ms, "default_kv_soft_pin_ttl", "30m", "how long a soft pin lasts"),
		settings.Bind(&f.MaxSoftPinTTL, ms, "max_kv_soft_pin_ttl", "24h", "the longest soft pin that a writer may ask for"),
		settings.Bind(&f.EvictSoftPinned, boolean, "allow_evict_soft_pinned_objects", "true", "evict soft pins when nothing else is left"),
		settings.Bind(&f.BytesPerToken, settings.ParseSize, "bytes_per_token", "0", "counts tokens in writes that don't say"),
		settings.Bind(&f.Quotas, parseQuotas, "tenant_quotas", "", "memory by tenant, as in a=1GB,b=2GB"),
		settings.Bind(&f.NodeTTL, seconds, "client_ttl", "10s", "how long a silent node stays in the cluster (a bare number is s)"),
		settings.Bind(&f.TombstoneTTL, seconds, "tombstone_ttl", "24h", "how long removals are remembered for nodes that are away"),
		settings.Bind(&f.offload, boolean, "enable_offload", "true", "copy objects to the SSDs that nodes have"),
		settings.Bind(&f.OffloadOnEvict, boolean, "offload_on_evict", "false", "only as they leave memory, not after each put"),
		settings.Bind(&f.promote, boolean, "promotion_on_hit", "false", "bring objects that are read from SSD back into memory"),
		settings.Bind(&f.PromoteAfter, settings.ParseWhole[uint8], "promotion_admission_threshold", "2", "after this many hits"),
		settings.Bind(&f.root, text, "root_fs_dir", "", "a directory that all hosts mount, which gets a copy of every object"),
		settings.Bind(&f.clusterID, text, "cluster_id", "mooncake_cluster", "this cluster's subdirectory there"),
		settings.Bind(&f.SharedQuota, settings.ParseSize, "quota_bytes", "0", "its quota; 0 is 90% of the filesystem"),
	}
}

func parseQuotas(text string) (map[string]uint64, error) {
	quotas := map[string]uint64{}
	for item := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		name, size, _ := strings.Cut(item, "=")
		quota, err := settings.ParseSize(size)
		if err != nil || quota == 0 {
			return nil, fmt.Errorf("%q is not a tenant and a size above 0, as in a=1GB", item)
		}
		quotas[strings.TrimSpace(name)] = quota
	}
	return quotas, nil
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// config completes the master's Config from the flags that it lacks.
func (f *masterFlags) config() (master.Config, error) {
	c := f.Config
	c.Address, c.HTTPAddress = hostPort(f.host, f.port), hostPort(f.httpHost, f.httpPort)
	c.Successor = f.port != 0 // nobody has known a port that is only now chosen
	c.NoOffload = !f.offload
	if c.PromoteAfter = max(c.PromoteAfter, 1); !f.promote {
		c.PromoteAfter = 0
	}
	if c.NodeTTL < 2*wire.Heartbeat {
		return c, object.Errorf(object.Invalid, "--client_ttl must be at least %s, two heartbeats", 2*wire.Heartbeat)
	}
	if f.root == "" {
		return c, nil
	}
	if !filepath.IsLocal(f.clusterID) || strings.Contains(f.clusterID, "/") {
		return c, object.Errorf(object.Invalid, "--cluster_id must be a plain directory name, not %q", f.clusterID)
	}
	root, err := filepath.Abs(f.root)
	if _, missing := os.Stat(root); missing != nil { // only nodes and clients need to see it
		slog.Warn("the master can't see --root_fs_dir", "cause", missing)
	}
	c.SharedDir = filepath.Join(root, f.clusterID)
	return c, err
}

// StartMaster starts a master.
func StartMaster(s DaemonSettings) (*master.Master, error) {
	var flags masterFlags
	if err := cmp.Or(s.startLogging(), flags.table(s.Embedded).Parse(s.Args)); err != nil {
		return nil, err
	}
	config, err := flags.config()
	if err != nil {
		return nil, err
	}
	if config.Access, err = access(s.Env, ""); err != nil {
		return nil, err
	}
	m, err := master.Start(config)
	if err != nil {
		return nil, err
	}
	if !s.Embedded {
		keepHeapTight()
	}
	slog.Info("the master is serving", "release", wire.Release, "address", m.Address(), "http", m.HTTPAddress())
	if config.Access == (wire.Access{}) {
		slog.Info("only this host is served: set MOONCAKE_GO_TOKEN on every host to serve others")
	}
	return m, nil
}

// Usage returns the help text of "master" or "node".
func Usage(daemon string) (string, error) {
	switch daemon {
	case "master":
		return new(masterFlags).table(false).Usage(), nil
	case "node":
		return new(nodeFlags).table(false).Usage(), nil
	}
	return "", object.Errorf(object.Invalid, "%q is neither master nor node", daemon)
}
