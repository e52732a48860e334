// Package master serves a catalog: to clients and nodes over the wire, and to
// operators over HTTP. It holds nothing that nodes can't tell it again, other
// than tombstones and counters, and no payload ever passes through it.
package master

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"mooncake_go/go/guest"
	"mooncake_go/go/master/catalog"
	"mooncake_go/go/object"
	"mooncake_go/go/socket"
	"mooncake_go/go/wire"
)

// Config describes a master.
type Config struct {
	catalog.Config
	Address     string // to listen on; port 0 takes any
	HTTPAddress string
	Access      wire.Access
	// SaveQuotas, if set, keeps the quotas each time that the HTTP API changes them.
	SaveQuotas func(map[string]uint64) error
	// OnClose, if set, stops what was started beside the master.
	OnClose func()
	// NodeTTL is how long a silent node stays in the cluster.
	NodeTTL time.Duration
}

// A Master is a running master.
type Master struct {
	config  Config
	catalog *catalog.Catalog
	metrics *masterMetrics
	started time.Time

	rpc         *socket.Server
	http        *http.Server
	httpAddress string

	tasks      ledger[wire.Task]
	drains     ledger[drain]
	quotaEdits sync.Mutex // keeps saves in the order of their changes

	closed     atomic.Bool
	done       chan struct{}
	background guest.Group
}

// Start starts a master with an empty catalog.
func Start(config Config) (_ *Master, err error) {
	m := &Master{config: config, started: time.Now(), done: make(chan struct{})}
	config.Seed = rand.Uint64()
	if m.catalog, err = catalog.New(m.now(), config.Config); err != nil {
		return nil, err
	}
	m.metrics = newMasterMetrics(m.catalog)
	if m.rpc, err = (wire.Endpoint{Network: "tcp", Address: config.Address, Access: config.Access}).Serve(m.serve); err != nil {
		return nil, err
	}
	if err := m.serveHTTP(); err != nil {
		m.rpc.Close()
		return nil, err
	}
	m.background.Go("the master's clock", m.tick)
	return m, nil
}

// Address is where clients and nodes connect.
func (m *Master) Address() string { return m.rpc.Address() }

// HTTPAddress is where /metrics, /health and the API are served.
func (m *Master) HTTPAddress() string { return m.httpAddress }

// now follows the wall clock as it stood at the start, and never runs backwards.
func (m *Master) now() catalog.Instant {
	return catalog.Instant(m.started.UnixNano()).Add(time.Since(m.started))
}

func (m *Master) tick() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			m.catalog.Tick(m.now())
		case <-m.done:
			return
		}
	}
}

// await tries done after every change in the catalog, and as time passes,
// until it holds or d ends.
func (m *Master) await(d guest.Deadline, done func() bool) error {
	if done() {
		return nil
	}
	for pause := time.Millisecond; ; pause = min(2*pause, guest.PollInterval/4) {
		changed := m.catalog.Changed()
		if done() {
			return nil
		}
		if err := d.Err(); err != nil {
			return err
		}
		select {
		case <-m.done:
			return object.Closed
		case <-changed:
		case <-time.After(pause):
		}
	}
}

// Close stops the master. Nodes keep their objects for the next one.
func (m *Master) Close() {
	if m.closed.Swap(true) {
		return
	}
	close(m.done)
	_ = m.http.Close()
	m.rpc.Close()
	m.background.Wait()
	if m.config.OnClose != nil {
		m.config.OnClose()
	}
}
