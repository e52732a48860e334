// Package node is the role that owns bytes. A node allocates and frees its own
// memory and disk, knows what it holds, and tells whichever master is listening.
//
// Package core makes the decisions. This is its shell: the lock, the sockets, the
// disks and the goroutines.
package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/node/core"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/socket"
	"mooncake_go/go/protocol/wire"
	"mooncake_go/go/storage/memfiles"
	"mooncake_go/go/storage/segment"
	"mooncake_go/go/storage/sharedfs"
	"mooncake_go/go/storage/ssd"
	"mooncake_go/go/transport"
	"mooncake_go/go/transport/shm"
	"mooncake_go/go/transport/transfer"
)

// Config describes a node.
type Config struct {
	Master       wire.Endpoint // its Access is the node's too
	SegmentBytes uint64
	// HugePageBytes, if set, is the size of the reserved pages that a segment takes, unless it is in files.
	HugePageBytes uint64
	// SegmentFile, if set, holds the segment from SegmentOffset on.
	SegmentFile   string
	SegmentOffset uint64
	// MemoryDir, if set, holds the segment in files that the next node takes over.
	MemoryDir string
	// Host is the node's name and, if that works, where it listens and is reached.
	// The default is the address from which it reaches the master.
	Host string
	// BindHost, if set, is where it listens and is reached, whatever Host says.
	BindHost string
	// AdvertisedHost, if set, is its name and what peers dial, at AdvertisedPort unless that is 0.
	AdvertisedHost string
	AdvertisedPort uint16
	// ExtraPort, if set, is one more to listen on.
	ExtraPort uint16
	// Ports has the port in the node's name. Peers move bytes through it too,
	// unless DataPorts is set and lacks it: then the node listens on a second one.
	Ports, DataPorts PortRange
	// ClientsTenant, if set, is the tenant of the clients that ask the node for its master.
	ClientsTenant string
	// Kernel is the wire.Member.Host of this host.
	Kernel uint64
	// SocketDir, if set, is where the node has a socket too, and looks for those of others.
	SocketDir shm.SocketDir
	SSD       *ssd.Config      // nil for none
	Fabric    transport.Fabric // nil for none
	// DiskTimeout is how long a disk may make no progress before it is turned off.
	// 0 is core.DefaultDiskTimeout.
	DiskTimeout time.Duration
	// FlushTimeout is how long Close may spend writing to the SSD what only memory holds.
	FlushTimeout time.Duration
}

func (c *Config) ssdKeeps() bool { return c.SSD != nil && c.SSD.Policy == ssd.None }

// A PortRange is ports of which any will do. Its zero value leaves the choice to the system.
type PortRange struct{ First, Last uint16 }

// A Node is a running node.
type Node struct {
	config  Config
	started time.Time
	member  wire.Member
	key     wire.NodeKey
	segment *segment.Segment
	files   *memfiles.Memory // that hold the segment; nil without Config.MemoryDir
	// gate keeps jobs that outlive the node, on a disk that hangs, out of its memory.
	gate    guest.Gate
	backlog backlog
	peers   *transfer.Peers // that it fetches from
	service transport.Service
	servers []*socket.Server

	// mu guards the core and what follows it. It is never held across I/O.
	mu        sync.Mutex
	core      *core.Core
	conn      *wire.Conn    // to the master; nil between links
	roomFreed chan struct{} // nil while no write waits for room
	detached  *disk         // an SSD that may still be closing

	disk       atomic.Pointer[disk] // nil unless the SSD is on; changed under mu
	ssdPlace   atomic.Pointer[int]  // in its directory; nil until the SSD has been opened
	lastMount  atomic.Pointer[sharedfs.Mount]
	complaints guest.Throttle

	firstOpen sync.Once
	ssdTried  chan struct{} // closed once the SSD's first opening has ended, with ssdError
	ssdError  error

	// executing is set while the master's commands are carried out, so that Close
	// doesn't shut the SSD between the confirmation of a write and its offload.
	executing atomic.Bool

	reportDue chan struct{}
	accepted  chan struct{} // closed once a master first has the inventory
	accept    sync.Once
	stopped   chan struct{} // closed once the core needs no more ticks
	closing   atomic.Bool   // Close has been called
	closed    atomic.Bool   // and its flush is over
	workers   guest.Group   // goroutines that never wait for a disk
}

// Start starts a node, and returns once the master can place objects on it.
func Start(d guest.Deadline, config Config) (_ *Node, err error) {
	config.DiskTimeout = cmp.Or(config.DiskTimeout, core.DefaultDiskTimeout)
	n := &Node{
		config:    config,
		started:   time.Now(),
		key:       wire.NodeKey(rand.Text()),
		ssdTried:  make(chan struct{}),
		reportDue: make(chan struct{}, 1),
		accepted:  make(chan struct{}),
		stopped:   make(chan struct{}),
	}
	if err := n.openMemory(d); err != nil {
		return nil, err
	}
	n.peers = transfer.NewPeers(transfer.Config{
		Access: config.Master.Access, Kernel: config.Kernel, SocketDir: config.SocketDir, Fabric: config.Fabric,
	})
	defer func() {
		if err != nil {
			n.Close()
		}
	}()
	c, err := n.dial(d)
	if err != nil {
		return nil, err
	}
	first, err := n.prepare(d, c)
	if err != nil {
		c.Close()
		return nil, err
	}
	n.workers.Go("a node's link", func() { n.stayJoined(first) })
	if err := n.awaitInventory(d); err != nil {
		return nil, fmt.Errorf("the master at %s has not taken the node's inventory: %w", config.Master.Address, err)
	}
	return n, nil
}

// openMemory gives the node its segment and its core.
func (n *Node) openMemory(d guest.Deadline) (err error) {
	config := core.Config{DiskTimeout: n.config.DiskTimeout, SSDKeeps: n.config.ssdKeeps()}
	if n.config.MemoryDir != "" {
		return n.takeOver(d, config)
	}
	n.segment, err = newSegment(d, &n.config)
	if err != nil {
		return err
	}
	config.Segment = n.segment
	n.core = core.New(0, config)
	return nil
}

// prepare opens the node's ports and SSD, and joins the master at the other end of c.
func (n *Node) prepare(d guest.Deadline, c *wire.Conn) (*link, error) {
	if err := n.listen(n.config.locate(c)); err != nil {
		return nil, err
	}
	n.workers.Go("a node's clock", n.tick)
	if err := n.attachSSD(d); err != nil {
		return nil, err
	}
	return n.join(c)
}

// Name is the segment's name, "host:port".
func (n *Node) Name() string { return n.member.Name }

// Joined reports whether the node has a master now.
func (n *Node) Joined() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.conn != nil
}

func (n *Node) now() time.Duration { return time.Since(n.started) }

// update passes an event to the core, and then carries out its effects.
func (n *Node) update(event func(c *core.Core)) {
	effects, conn, disk := n.decide(event)
	if effects.Disconnect && conn != nil {
		conn.Close()
	}
	if effects.ReportDue {
		select {
		case n.reportDue <- struct{}{}:
		default:
		}
	}
	for _, line := range effects.Logs {
		n.log(line)
	}
	if disk != nil {
		n.applyToSSD(disk, &effects)
	}
	for _, job := range effects.Jobs {
		n.start(job, disk)
	}
}

// decide is the part of update that needs the lock. It returns the link and the
// SSD that the effects are meant for, since either may be replaced at any moment.
func (n *Node) decide(event func(c *core.Core)) (core.Effects, *wire.Conn, *disk) {
	n.mu.Lock()
	defer n.mu.Unlock()
	event(n.core)
	effects, disk := n.core.TakeEffects(), n.disk.Load()
	if effects.RoomFreed && n.roomFreed != nil {
		close(n.roomFreed)
		n.roomFreed = nil
	}
	if effects.CloseSSD {
		disk.store.Abandon() // under mu, so that no Close of the node can come between
		n.disk.Store(nil)
	}
	return effects, n.conn, disk
}

func (n *Node) log(line core.Log) {
	attributes := []any{"node", n.Name(), "tier", line.Tier.String()}
	if line.Tier == object.SSD && n.config.SSD != nil {
		attributes = append(attributes, "dir", n.config.SSD.Dir)
	}
	if line.Cause != nil {
		attributes = append(attributes, "cause", line.Cause)
	}
	slog.Log(context.Background(), line.Level, line.Message, attributes...)
}

func (n *Node) tick() {
	n.every(min(core.TickInterval, n.config.DiskTimeout/4), func() bool {
		n.update(func(c *core.Core) {
			n.observeSSD()
			c.Tick(n.now())
		})
		return false
	})
}

// every calls work at an interval, until it is done or the node has stopped.
func (n *Node) every(interval time.Duration, work func() (done bool)) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for done := false; !done; done = work() {
		select {
		case <-n.stopped:
			return
		case <-ticker.C:
		}
	}
}
