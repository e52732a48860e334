package store

import (
	"cmp"
	"errors"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"mooncake_go/go/bucket"
	"mooncake_go/go/client"
	"mooncake_go/go/guest"
	"mooncake_go/go/node"
	"mooncake_go/go/object"
	"mooncake_go/go/store/settings"
	"mooncake_go/go/wire"
)

// masterStartWait lets a node be started at the same moment as its master.
const masterStartWait = 3 * time.Second

type nodeFlags struct {
	master, host, protocol, tenant, ssdPath string
	port                                    uint16
	segmentBytes                            uint64
	offload                                 bool
}

func (f *nodeFlags) table(embedded bool) settings.Flags {
	port, text := "50052", settings.ParseText
	if embedded {
		port = "0"
	}
	return settings.Flags{
		settings.Bind(&f.master, text, "master_server_address", "127.0.0.1:50051", "the master"),
		settings.Bind(&f.segmentBytes, settings.ParseSize, "global_segment_size", "4GB", "memory lent to the pool"),
		settings.Bind(&f.host, text, "host", "", "where peers reach this node; by default, where the master sees it"),
		settings.Bind(&f.port, settings.ParseWhole[uint16], "port", port, "its port; 0 takes any"),
		settings.Bind(&f.protocol, text, "protocol", "tcp", "tcp; peers on this host share memory"),
		settings.Bind(&f.offload, settings.ParseBool, "enable_offload", "false", "add the SSD at MOONCAKE_OFFLOAD_FILE_STORAGE_PATH"),
		settings.Bind(&f.ssdPath, text, "ssd_path", "", "add the SSD at this directory"),
		settings.Bind(&f.tenant, text, "tenant_id", object.DefaultTenant, "has no effect: a node holds every tenant's objects"),
	}
}

// StartNode starts a node that runs by itself.
func StartNode(interrupt client.Interrupt, s DaemonSettings) (*Store, error) {
	var flags nodeFlags
	if err := cmp.Or(s.startLogging(), flags.table(s.Embedded).Parse(s.Args)); err != nil {
		return nil, err
	}
	if flags.segmentBytes == 0 || flags.master == "" {
		return nil, object.Errorf(object.Invalid, "a node needs a --master_server_address, and a --global_segment_size above 0")
	}
	if _, _, err := net.SplitHostPort(flags.host); err != nil {
		flags.host = hostPort(flags.host, flags.port)
	}
	config := Settings{
		Master: flags.master, SegmentSize: new(Size(flags.segmentBytes)), Host: flags.host,
		Protocol: flags.protocol, SSDPath: flags.ssdPath, Offload: flags.offload, Env: s.Env,
	}
	d := guest.Deadline{At: time.Now().Add(masterStartWait), Interrupted: interrupt}
	for ; ; time.Sleep(guest.PollInterval) {
		store, err := open(interrupt, config)
		if err == nil {
			slog.Info("the node is serving", "release", wire.Release, "name", store.Name(), "memory", humanize.IBytes(flags.segmentBytes))
		}
		if !errors.Is(err, object.Unreachable) || d.Err() != nil {
			return store, err
		}
	}
}

// nodeConfig describes the node that s asks for.
func (s *Settings) nodeConfig(master wire.Endpoint, segmentBytes uint64) (node.Config, error) {
	config := node.Config{Master: master, SegmentBytes: segmentBytes, Host: strings.Trim(s.Host, "[]"), Kernel: kernel()}
	if host, port, err := net.SplitHostPort(s.Host); err == nil {
		number, err := settings.ParseWhole[uint16](port)
		if err != nil {
			return config, object.Errorf(object.Invalid, "the port of host %q is wrong: %w", s.Host, err)
		}
		config.Host, config.Port = host, int(number)
	}
	var err error
	if s.Offload || s.SSDPath != "" {
		config.SSD, err = ssdConfig(s.Env, s.SSDPath)
	}
	return config, err
}

// ssdConfig reads Mooncake's variables for the SSD tier. path overrides theirs.
func ssdConfig(env settings.Env, path string) (*bucket.Config, error) {
	const prefix = "MOONCAKE_OFFLOAD_"
	c := &bucket.Config{Dir: "/data/file_storage"}
	var tierBytes uint64
	var bucketKeys uint32
	var backend string
	err := cmp.Or(
		settings.Read(env, &c.Dir, settings.ParseText, prefix+"FILE_STORAGE_PATH"),
		settings.Read(env, &backend, settings.OneOf("bucket_storage_backend"), prefix+"STORAGE_BACKEND_DESCRIPTOR"),
		settings.Read(env, &tierBytes, settings.ParseSize, prefix+"TOTAL_SIZE_LIMIT_BYTES"),
		settings.Read(env, &c.QuotaBytes, settings.ParseSize, prefix+"BUCKET_MAX_TOTAL_SIZE", "MOONCAKE_BUCKET_MAX_TOTAL_SIZE"),
		settings.Read(env, &c.MaxKeys, settings.ParseWhole[uint64], prefix+"TOTAL_KEYS_LIMIT"),
		settings.Read(env, &c.BucketBytes, settings.ParseSize, prefix+"BUCKET_SIZE_LIMIT_BYTES"),
		settings.Read(env, &bucketKeys, settings.ParseWhole[uint32], prefix+"BUCKET_KEYS_LIMIT"),
		settings.Read(env, &c.Policy, settings.OneOf(bucket.LRU, bucket.FIFO), prefix+"BUCKET_EVICTION_POLICY", "MOONCAKE_BUCKET_EVICTION_POLICY"),
	)
	var physicalBytes uint64
	err = cmp.Or(err, settings.Read(env, &physicalBytes, settings.ParseSize, prefix+"BUCKET_MAX_PHYSICAL_BYTES"))
	for _, limit := range []uint64{tierBytes, physicalBytes} { // the lowest of those that are set
		if limit > 0 {
			c.QuotaBytes = min(cmp.Or(c.QuotaBytes, limit), limit)
		}
	}
	c.Dir, c.BucketKeys = cmp.Or(path, c.Dir), int(bucketKeys)
	return c, err
}
