// Package store turns settings into running roles: a client with its own node
// and perhaps its own master, or a daemon.
package store

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"maps"
	"net"
	"strings"
	"time"

	"mooncake_go/go/client"
	"mooncake_go/go/guest"
	"mooncake_go/go/master"
	"mooncake_go/go/node"
	"mooncake_go/go/object"
	"mooncake_go/go/store/settings"
	"mooncake_go/go/wire"
)

const (
	// defaultTimeout outlasts a default lease, so that a put can wait one out.
	defaultTimeout       = 30 * time.Second
	maxTimeout           = time.Hour
	embeddedSegmentBytes = 1 << 30
	// joinTimeout is for a node's inventory, which grows with its SSD.
	joinTimeout = 30 * time.Minute
)

// Settings open a Store. include/mooncake_go.h says what each means.
type Settings struct {
	Master      string       `json:"master"`
	SegmentSize *Size        `json:"segment_size"`
	Host        string       `json:"host"`
	Protocol    string       `json:"protocol"`
	Devices     string       `json:"devices"`
	SSDPath     string       `json:"ssd_path"`
	Offload     bool         `json:"offload"`
	Tenant      string       `json:"tenant"`
	Token       string       `json:"token"`
	Timeout     *float64     `json:"timeout"`
	Env         settings.Env `json:"env"`
}

// A Size is bytes, written in JSON as a number or as text such as "4GB".
type Size uint64

// UnmarshalJSON implements json.Unmarshaler.
func (s *Size) UnmarshalJSON(encoded []byte) error {
	var text string
	if json.Unmarshal(encoded, &text) != nil {
		text = string(encoded)
	}
	size, err := settings.ParseSize(text)
	if err != nil {
		return object.Errorf(object.Invalid, "segment_size can't be %s: %w", encoded, err)
	}
	*s = Size(size)
	return nil
}

// A Store is a client, with the node and the master that it may have started.
type Store struct {
	*client.Client
	node         *node.Node     // nil if it lends no memory
	master       *master.Master // nil unless embedded
	address      string         // the master's
	host         string
	segmentBytes uint64
}

// Open opens a store.
func Open(interrupt client.Interrupt, s Settings) (*Store, error) {
	if err := startLogging(s.Env, slog.LevelWarn); err != nil {
		return nil, err
	}
	return open(interrupt, s)
}

func open(interrupt client.Interrupt, s Settings) (_ *Store, err error) {
	config, err := s.clientConfig()
	if err != nil {
		return nil, err
	}
	store := &Store{host: s.Host}
	defer func() {
		if err != nil {
			store.Close()
		}
	}()
	if s.Master == "" {
		env := settings.Env{}
		maps.Copy(env, s.Env)
		env["MOONCAKE_GO_TOKEN"] = config.Master.Access.Token
		if store.master, err = StartMaster(DaemonSettings{Env: env, Embedded: true}); err != nil {
			return nil, err
		}
		config.Master.Address, store.segmentBytes = store.master.Address(), embeddedSegmentBytes
	}
	if store.address = config.Master.Address; s.SegmentSize != nil {
		store.segmentBytes = uint64(*s.SegmentSize)
	}
	nodeConfig, err := s.nodeConfig(config.Master, store.segmentBytes)
	if err != nil {
		return nil, err
	}
	if nodeConfig.SSD != nil && store.segmentBytes == 0 {
		return nil, object.Errorf(object.Invalid, "an SSD needs a segment_size above 0: objects reach it through memory")
	}
	if store.Client, err = client.Open(interrupt, config); err != nil {
		return nil, err
	}
	if store.segmentBytes > 0 {
		d := guest.Deadline{At: time.Now().Add(joinTimeout), Interrupted: interrupt}
		if store.node, err = node.Start(d, nodeConfig); err != nil {
			return nil, err
		}
	}
	return store, nil
}

func (s *Settings) clientConfig() (client.Config, error) {
	config := client.Config{
		Master:  wire.Endpoint{Network: "tcp", Address: strings.TrimSpace(s.Master)},
		Tenant:  cmp.Or(s.Tenant, object.DefaultTenant),
		Timeout: defaultTimeout,
		Kernel:  kernel(),
	}
	if _, port, err := net.SplitHostPort(config.Master.Address); s.Master != "" && (err != nil || !isPort(port)) {
		return config, object.Errorf(object.Invalid, `the master's address must be "host:port", not %q`, s.Master)
	}
	if s.Timeout != nil {
		if *s.Timeout <= 0 || *s.Timeout > maxTimeout.Seconds() {
			return config, object.Errorf(object.Invalid, "the timeout must be above 0 and at most %g seconds, not %g",
				maxTimeout.Seconds(), *s.Timeout)
		}
		config.Timeout = time.Duration(*s.Timeout * float64(time.Second))
	}
	var err error
	config.Master.Access, err = access(s.Env, s.Token)
	return config, cmp.Or(
		err,
		checkProtocol(s.Protocol),
		settings.Read(s.Env, &config.ForceTCP, settings.ParseBool, "MC_FORCE_TCP"),
		settings.Read(s.Env, &config.BytesPerToken, settings.ParseSize, "MOONCAKE_GO_BYTES_PER_TOKEN"),
	)
}

func isPort(text string) bool {
	port, err := settings.ParseWhole[uint16](text)
	return err == nil && port > 0
}

func checkProtocol(protocol string) error {
	switch strings.ToLower(protocol) {
	case "", "tcp":
		return nil
	case "rdma": // the default of SGLang and vLLM
		slog.Warn(`protocol "rdma" was asked for, but this release has no RDMA transport: using TCP between hosts`)
		return nil
	}
	return object.Errorf(object.Invalid, `the protocol %q is not supported: use "tcp", which shares memory within a host`, protocol)
}

// Name is the name of the store's segment, or else its host as it was given.
func (s *Store) Name() string {
	if s.node == nil {
		return s.host
	}
	return s.node.Name()
}

// A Description says where a store is.
type Description struct {
	HTTPAddress   string `json:"http_address,omitempty"`
	Name          string `json:"name"`
	MasterAddress string `json:"master_address,omitempty"`
	SegmentSize   uint64 `json:"segment_size"`
}

// Describe describes s.
func (s *Store) Describe() Description {
	d := Description{Name: s.Name(), MasterAddress: s.address, SegmentSize: s.segmentBytes}
	if s.master != nil {
		d.HTTPAddress = s.master.HTTPAddress()
	}
	return d
}

// Close ends the calls in flight, and stops what s started.
func (s *Store) Close() {
	if s.Client != nil {
		s.Client.Close()
	}
	if s.node != nil {
		s.node.Close()
	}
	if s.master != nil {
		s.master.Close()
	}
}
