package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"mooncake_go/go/internal/guest"
	"mooncake_go/go/node/core"
	"mooncake_go/go/protocol/object"
	"mooncake_go/go/protocol/wire"
)

const (
	rejoinPause = 100 * time.Millisecond
	// farewellTimeout is how long a closing node waits for the master to hang up.
	farewellTimeout = time.Second
)

// A link is one stay with one master. It shares no queue with data, so a busy
// node is never taken for a dead one.
type link struct {
	node   *Node
	conn   *wire.Conn
	joined wire.Joined
}

func (n *Node) dial(d guest.Deadline) (*wire.Conn, error) {
	c, err := n.config.Master.Dial(d.WithStallTimeout(wire.DialTimeout))
	if err != nil {
		return nil, fmt.Errorf("can't reach the master at %s: %w", n.config.Master.Address, err)
	}
	return c, nil
}

func (n *Node) join(conn *wire.Conn) (*link, error) {
	if n.config.ssdKeeps() {
		if err := conn.Require(wire.CanKeep); err != nil {
			return nil, err
		}
	}
	l := &link{node: n, conn: conn}
	var request wire.Join
	n.update(func(c *core.Core) { request = c.Join() })
	request.Member, request.Key = n.member, n.key
	err := cmp.Or(conn.Call(wire.KindJoin, &request, &l.joined), conn.Park())
	if err == nil {
		n.update(func(c *core.Core) {
			err = c.Joined(n.now(), &l.joined)
			if err == nil {
				n.conn = conn
			}
		})
	}
	// The link then ends as soon as it is served, and the next one is made as usual.
	if err != nil && !errors.Is(err, core.ErrRejoin) {
		return nil, fmt.Errorf("can't join the master at %s: %w", n.config.Master.Address, err)
	}
	return l, nil
}

// stayJoined serves l, and then whichever master comes next, until the node closes.
func (n *Node) stayJoined(l *link) {
	for l != nil {
		err := guest.Contain("a node's link", l.serve)
		var linked bool
		n.update(func(c *core.Core) {
			linked, n.conn = c.Linked(), nil
			c.Disconnected()
		})
		if n.closed.Load() {
			return
		}
		if linked { // else the core has ended it, and said why
			slog.Warn("lost the master; the node keeps its objects, and will rejoin", "node", n.Name(), "cause", err)
		}
		l = n.rejoin()
	}
}

func (n *Node) rejoin() *link {
	var complaints guest.Throttle
	for ; !n.closed.Load(); time.Sleep(rejoinPause) {
		c, err := n.dial(guest.Deadline{Closed: &n.closed})
		if err == nil {
			var l *link
			l, err = n.join(c)
			if err == nil {
				slog.Info("rejoined the master", "node", n.Name())
				return l
			}
			c.Close()
		}
		code := object.CodeOf(err)
		if code != object.Unreachable && code != object.Closed && complaints.Allow() {
			slog.Warn("can't rejoin the master", "node", n.Name(), "cause", err)
		}
	}
	return nil
}

// serve executes the master's commands until the link ends.
func (l *link) serve() error {
	n, done := l.node, make(chan struct{})
	var sender guest.Group
	defer sender.Wait()
	defer close(done)
	defer l.conn.Close()
	sender.Go("a node's reports", func() {
		if err := l.sendReports(done); err != nil {
			slog.Debug("can't report to the master", "cause", err)
			l.conn.Close()
		}
	})
	sender.Go("a node's farewell", func() { l.hangUpAfterClose(done) })
	for {
		var commands wire.Commands
		l.conn.SetReadDeadline(time.Now().Add(l.joined.Timeout))
		err := l.conn.Receive(wire.KindCommands, &commands)
		if err != nil {
			return err
		}
		if commands.Members != nil {
			n.peers.Update(commands.Members)
		}
		n.executing.Store(true)
		n.update(func(c *core.Core) { err = c.Execute(n.now(), &commands) })
		n.executing.Store(false)
		if err != nil {
			return err
		}
		if commands.Synced != (object.Version{}) {
			n.accept.Do(func() { close(n.accepted) })
		}
	}
}

// hangUpAfterClose ends a closed node's link, if the master doesn't. A master hangs
// up once it has heard that the node is leaving, so that Close is over for others too.
func (l *link) hangUpAfterClose(done <-chan struct{}) {
	select {
	case <-done:
		return
	case <-l.node.stopped:
	}
	select {
	case <-done:
	case <-time.After(farewellTimeout):
		l.conn.Close()
	}
}

// sendReports sends the inventory, and then changes as they happen.
func (l *link) sendReports(done <-chan struct{}) (err error) {
	n, heartbeat := l.node, time.NewTicker(wire.Heartbeat)
	defer heartbeat.Stop()
	for {
		var report wire.NodeReport
		n.update(func(c *core.Core) {
			n.observeSSD()
			report, err = c.NextReport(n.now())
		})
		if err == nil {
			err = l.conn.Send(wire.KindNodeReport, &report)
		}
		if err != nil || report.Last() {
			return err
		}
		select {
		case <-n.reportDue:
		case <-heartbeat.C:
		case <-done:
			return nil
		}
	}
}
