// Package node is the role that owns bytes. A node allocates and frees its own
// memory and disk, knows what it holds, and tells whichever master is listening.
package node

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"mooncake_go/go/bucket"
	"mooncake_go/go/guest"
	"mooncake_go/go/object"
	"mooncake_go/go/segment"
	"mooncake_go/go/socket"
	"mooncake_go/go/transport/shm"
	"mooncake_go/go/transport/tcp"
	"mooncake_go/go/wire"
)

// Config describes a node.
type Config struct {
	Master       wire.Endpoint // its Access is the node's too
	SegmentBytes uint64
	// Host is where the node listens and is reached. The default is the address
	// from which it reaches the master.
	Host string
	// Ports has the port in the node's name. Peers move bytes through it too,
	// unless DataPorts is set and lacks it: then the node listens on a second one.
	Ports, DataPorts PortRange
	// Kernel is the wire.Member.Host of this host.
	Kernel uint64
	SSD    *bucket.Config // nil for none
}

// A PortRange is ports of which any will do. Its zero value leaves the choice to the system.
type PortRange struct{ First, Last uint16 }

// A Node is a running node.
type Node struct {
	config  Config
	member  wire.Member
	memory  *memory
	ssd     *bucket.Store // nil without one
	news    newsQueue
	copiers copiers
	servers []*socket.Server

	// Only the goroutine that keeps the link touches these two.
	epoch  uint64
	synced object.Version

	joined   chan struct{} // closed once a master first has the inventory
	announce sync.Once
	leaving  chan struct{} // closed once there is nothing left to read here
	closed   atomic.Bool
	linking  guest.Group
}

// Start starts a node, and returns once the master can place objects on it.
func Start(d guest.Deadline, config Config) (_ *Node, err error) {
	memory, err := newMemory(config.SegmentBytes)
	if err != nil {
		return nil, err
	}
	n := &Node{config: config, memory: memory, joined: make(chan struct{}), leaving: make(chan struct{})}
	n.news.wake = make(chan struct{}, 1)
	defer func() {
		if err != nil {
			n.Close()
		}
	}()
	c, err := n.dial(d)
	if err != nil {
		return nil, err
	}
	if err = n.openSSD(); err == nil {
		err = n.listen(c.LocalIP())
	}
	var first *link
	if err == nil {
		first, err = n.join(c)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	n.linking.Go("a node's link", func() { n.stayJoined(first) })
	if err := d.Wait(n.joined); err != nil {
		return nil, fmt.Errorf("the master at %s has not taken the node's inventory: %w", config.Master.Address, err)
	}
	return n, nil
}

// Name is the segment's name, "host:port".
func (n *Node) Name() string { return n.member.Name }

// Segment implements transport.Host.
func (n *Node) Segment() *segment.Segment { return n.memory.segment }

// Open implements transport.Host.
func (n *Node) Open(d guest.Deadline, objects []wire.WriteObject) wire.Stamps {
	return n.memory.open(d, objects)
}

// Seal implements transport.Host.
func (n *Node) Seal(objects []wire.WriteObject, opened *wire.Stamps, sums []uint64) {
	n.memory.seal(objects, opened, sums)
}

// addresses returns the host to listen on, and the one to give to peers. route
// is the address from which the master is reached.
func addresses(host string, route netip.Addr) (listen, reach string) {
	ip, _ := netip.ParseAddr(host) // a name is neither unspecified nor loopback
	switch {
	case ip.IsUnspecified():
		return host, route.String()
	case host == "", (host == "localhost" || ip.IsLoopback()) && !route.IsLoopback():
		// Engines default to localhost, which no other host could reach.
		return route.String(), route.String()
	}
	return host, host
}

func (n *Node) listen(route netip.Addr) error {
	var random [8]byte
	_, _ = rand.Read(random[:]) // never fails
	id := object.NodeID(binary.LittleEndian.Uint64(random[:]) | 1)

	listen, reach := addresses(n.config.Host, route)
	endpoint := wire.Endpoint{Network: "tcp", Node: id, Access: n.config.Master.Access}
	port, err := n.serveTCP(endpoint, listen, cmp.Or(n.config.Ports, n.config.DataPorts))
	dataPort := port
	if data := n.config.DataPorts; err == nil && data != (PortRange{}) && (port < int(data.First) || port > int(data.Last)) {
		dataPort, err = n.serveTCP(endpoint, listen, data)
	}
	if err != nil {
		return err
	}

	endpoint.Network, endpoint.Address = "unix", shm.SocketOf(id)
	server, err := endpoint.Serve(func(c *wire.Conn) error { return shm.Serve(n, c, &n.closed) })
	if err != nil {
		return err
	}
	n.servers = append(n.servers, server)

	name := cmp.Or(n.config.Host, reach)
	if ip, _ := netip.ParseAddr(name); ip.IsUnspecified() {
		name = reach
	}
	n.member = wire.Member{
		ID: id, Name: net.JoinHostPort(name, strconv.Itoa(port)), Address: net.JoinHostPort(reach, strconv.Itoa(dataPort)),
		Socket: endpoint.Address, Host: n.config.Kernel,
	}
	return nil
}

// serveTCP serves peers on any of ports that is free, and returns it. It starts
// at random, so that the nodes which call themselves localhost get different names.
func (n *Node) serveTCP(endpoint wire.Endpoint, host string, ports PortRange) (int, error) {
	for _, offset := range mathrand.Perm(int(ports.Last-ports.First) + 1) {
		endpoint.Address = net.JoinHostPort(host, strconv.Itoa(int(ports.First)+offset))
		server, err := endpoint.Serve(func(c *wire.Conn) error { return tcp.Serve(n, c) })
		switch {
		case err == nil:
			n.servers = append(n.servers, server)
			return int(netip.MustParseAddrPort(server.Address()).Port()), nil
		case !errors.Is(err, syscall.EADDRINUSE) || ports.First == ports.Last:
			return 0, err
		}
	}
	return 0, object.Errorf(object.Invalid, "every port of %s from %d to %d is in use", host, ports.First, ports.Last)
}

// Close finishes the copies to disk that are due, and leaves the cluster. What
// was only in this node's memory is gone.
func (n *Node) Close() {
	if n.closed.Swap(true) {
		return
	}
	idle := n.closeDisks()
	n.memory.close()
	close(n.leaving)
	n.linking.Wait()
	for _, server := range n.servers {
		server.Close()
	}
	if idle { // else a copy that hangs on its disk may wake, and must find the memory there
		n.memory.segment.Close()
	}
}
