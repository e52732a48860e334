// Package transfer reads and writes replicas: it picks the transport to each
// node, runs nodes in parallel, and falls over from one replica to the next.
package transfer

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"mooncake_go/go/guest"
	"mooncake_go/go/object"
	"mooncake_go/go/transport"
	"mooncake_go/go/transport/shm"
	"mooncake_go/go/transport/tcp"
	"mooncake_go/go/wire"
)

// Config says how to reach nodes.
type Config struct {
	Access   wire.Access
	Kernel   uint64 // the wire.Member.Host of this host
	ForceTCP bool
}

// Peers are the nodes of a cluster, as one client knows them.
type Peers struct {
	config Config
	known  atomic.Pointer[membership]

	mu     sync.Mutex // for changing known
	closed bool
}

type membership struct {
	number    uint64
	nodes     map[object.NodeID]*peer
	sharedDir string
}

type peer struct {
	member wire.Member
	tcp    *tcp.Link
	shm    *shm.Link // nil unless it is on this host
	chosen atomic.Pointer[transport.Link]
}

// NewPeers returns Peers that know no node yet.
func NewPeers(config Config) *Peers {
	p := &Peers{config: config}
	p.known.Store(&membership{})
	return p
}

// Knows reports whether the last Update was of this membership.
func (p *Peers) Knows(membership uint64) bool { return p.known.Load().number == membership }

// Update replaces the list of nodes, and lets go of those that have left.
func (p *Peers) Update(members *wire.Members) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	old := p.known.Load()
	// A master counts up from a random number, so this is one of its own
	// earlier lists, which a slower thread has brought.
	if behind := old.number - members.Membership; behind < 1<<32 {
		return
	}
	next := &membership{members.Membership, map[object.NodeID]*peer{}, members.SharedDir}
	for _, member := range members.Nodes {
		if next.nodes[member.ID] = old.nodes[member.ID]; old.nodes[member.ID] == nil {
			next.nodes[member.ID] = p.newPeer(member)
		}
	}
	p.replace(next)
}

func (p *Peers) replace(next *membership) {
	for id, node := range p.known.Swap(next).nodes {
		if next.nodes[id] == nil {
			if node.tcp.Close(); node.shm != nil {
				node.shm.Close()
			}
		}
	}
}

// Close lets go of every node.
func (p *Peers) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.replace(&membership{})
}

func (p *Peers) newPeer(member wire.Member) *peer {
	endpoint := wire.Endpoint{Network: "tcp", Address: member.Address, Node: member.ID, Access: p.config.Access}
	node := &peer{member: member, tcp: tcp.NewLink(wire.NewPool(endpoint))}
	if member.Host == p.config.Kernel && member.Socket != "" && !p.config.ForceTCP {
		endpoint.Network, endpoint.Address = "unix", member.Socket
		node.shm = shm.NewLink(endpoint)
	}
	return node
}

// link returns the best transport to a node, which the first call finds out.
func (p *Peers) link(d guest.Deadline, id object.NodeID) (transport.Link, error) {
	node := p.known.Load().nodes[id]
	if node == nil {
		return nil, object.Errorf(object.Unreachable, "it has left the cluster")
	}
	if chosen := node.chosen.Load(); chosen != nil {
		return *chosen, nil
	}
	var link transport.Link = node.tcp
	if node.shm != nil {
		switch err := node.shm.Attach(d); object.CodeOf(err) {
		case object.OK:
			link = node.shm
		case object.Timeout, object.Interrupted, object.Closed:
			return nil, err
		default: // another user, or another network namespace
			slog.Info("using TCP to a node on this host", "node", node.member.Name, "cause", err)
		}
	}
	node.chosen.Store(&link)
	return link, nil
}

// blame names the node in an error that isn't a bare code.
func (p *Peers) blame(id object.NodeID, err error) error {
	if _, bare := err.(object.Code); bare || err == nil { //nolint:errorlint // a wrapped code has a message to keep
		return err
	}
	name := id.String()
	if node := p.known.Load().nodes[id]; node != nil {
		name = node.member.Name
	}
	return fmt.Errorf("node %s: %w", name, err)
}

// Rank sorts replicas from nearest to farthest, and equals at random to spread the load.
func (p *Peers) Rank(replicas []wire.Replica) {
	if len(replicas) < 2 {
		return
	}
	nodes := p.known.Load().nodes
	distance := func(r wire.Replica) int {
		if node := nodes[r.Node]; node != nil && node.member.Host == p.config.Kernel {
			return 2 * int(r.Tier)
		}
		return 2*int(r.Tier) + 1
	}
	rand.Shuffle(len(replicas), func(i, j int) { replicas[i], replicas[j] = replicas[j], replicas[i] })
	slices.SortStableFunc(replicas, func(a, b wire.Replica) int { return cmp.Compare(distance(a), distance(b)) })
}
