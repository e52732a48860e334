package master

import (
	"cmp"
	"slices"
	"time"

	"mooncake_go/go/guest"
	"mooncake_go/go/master/catalog"
	"mooncake_go/go/object"
	"mooncake_go/go/wire"
)

const (
	// roomWait is how long one PutStart waits before it answers Busy. The
	// client asks again, so a writer that has gone costs no more than this.
	roomWait = 100 * time.Millisecond
	// maxWriteTime bounds a put's hold on its keys and room, whatever its timeout.
	maxWriteTime = time.Hour
	// barrierWait bounds a removal's wait for a node that is alive but doesn't answer.
	barrierWait = 10 * time.Minute
)

// serve answers a client's requests in turn, or keeps a node's link.
func (m *Master) serve(c *wire.Conn) error {
	for {
		kind, err := c.ReadFrame()
		if err != nil {
			return err
		}
		if kind == wire.KindJoin {
			return m.serveNode(c)
		}
		if kind == wire.KindPutStart {
			err = m.servePut(c)
		} else {
			err = m.metrics.timed(kind, func() error { return m.answer(c, kind) })
		}
		if m.closed.Load() {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (m *Master) answer(c *wire.Conn, kind wire.Kind) error {
	switch kind {
	case wire.KindLookup:
		return wire.Answer(c, func(request *wire.Lookup) (*wire.Locations, error) {
			if err := m.catalog.Report(m.now(), request.Report); err != nil {
				return nil, err
			}
			return m.catalog.Lookup(m.now(), request)
		})
	case wire.KindRemove:
		return wire.Answer(c, func(request *wire.Remove) (wire.Outcomes, error) {
			codes, barrier, err := m.catalog.Remove(m.now(), request)
			return wire.Outcomes{Codes: codes}, cmp.Or(err, m.pass(barrier))
		})
	case wire.KindRemoveAll:
		return wire.Answer(c, func(subject *wire.Subject) (wire.Count, error) {
			count, err := m.removeAll(subject.Tenant)
			return wire.Count{Count: count}, err
		})
	case wire.KindStat:
		return wire.Answer(c, func(subject *wire.Subject) (wire.Stat, error) { return m.catalog.Stat(m.now(), subject) })
	case wire.KindMembers:
		return c.Send(wire.KindReply, m.catalog.Members())
	case wire.KindReport:
		return wire.Answer(c, func(report *wire.Report) (wire.Empty, error) {
			return wire.Empty{}, m.catalog.Report(m.now(), report)
		})
	case wire.KindCacheStats:
		return c.Send(wire.KindReply, m.catalog.Stats().Cache())
	case wire.KindSessionStats:
		return wire.Answer(c, m.catalog.SessionStats)
	case wire.KindReleaseSession:
		return wire.Answer(c, m.catalog.ReleaseSession)
	}
	return wire.Unknown(kind)
}

func (m *Master) removeAll(tenant string) (uint64, error) {
	count, barrier, err := m.catalog.RemoveAll(m.now(), tenant)
	return count, cmp.Or(err, m.pass(barrier))
}

// pass waits until a barrier, if there is one, has been passed.
func (m *Master) pass(barrier *catalog.Barrier) error {
	if barrier == nil {
		return nil
	}
	return m.await(guest.After(barrierWait), func() bool { return m.catalog.Passed(m.now(), barrier) })
}

// servePut serves a put from start to end. What it reserves ends with the
// connection, so a writer that dies strands nothing.
func (m *Master) servePut(c *wire.Conn) error {
	var (
		request wire.PutStart
		batch   *catalog.Batch
	)
	defer func() {
		if batch != nil {
			m.catalog.End(m.now(), batch, nil)
		}
	}()
	if err := m.metrics.timed(wire.KindPutStart, func() error {
		if err := cmp.Or(c.Decode(&request), m.catalog.Report(m.now(), request.Report)); err != nil {
			return err
		}
		var grants *wire.Grants
		var err error
		if batch, grants, err = m.startPut(&request); err != nil {
			return err
		}
		return c.Send(wire.KindReply, grants)
	}); err != nil || batch == nil {
		return err
	}

	c.SetReadDeadline(time.Now().Add(min(request.Timeout, maxWriteTime) + time.Second))
	defer c.SetReadDeadline(time.Time{})
	kind, err := c.ReadFrame()
	if err == nil && kind == wire.KindMembers {
		if err = m.answer(c, kind); err == nil {
			kind, err = c.ReadFrame()
		}
	}
	if err != nil {
		return err
	} else if kind != wire.KindPutEnd {
		return wire.Malformed("its kind is %d, in the middle of a put", kind)
	}
	return m.metrics.timed(kind, func() error {
		return wire.Answer(c, func(end *wire.PutEnd) (wire.Outcomes, error) {
			ending := batch
			batch = nil
			codes, barrier := m.catalog.End(m.now(), ending, end.Stamps)
			m.metrics.countStored(request.Sizes, codes)
			return wire.Outcomes{Codes: codes}, m.pass(barrier)
		})
	})
}

// startPut waits a little, if there is no room for anything yet.
func (m *Master) startPut(request *wire.PutStart) (batch *catalog.Batch, grants *wire.Grants, err error) {
	start, tries := time.Now(), 0
	busy := func(g wire.Grant) bool { return g.Code == object.Busy }
	_ = m.await(guest.Deadline{At: start.Add(min(roomWait, request.Timeout))}, func() bool { // else grants say Busy
		tries++
		batch, grants, err = m.catalog.Start(m.now(), request)
		return err != nil || batch != nil || !slices.ContainsFunc(grants.Grants, busy)
	})
	if tries > 1 {
		m.metrics.putWaits.Observe(time.Since(start).Seconds())
	}
	if err == nil {
		m.metrics.countRefused(grants.Grants)
	}
	return batch, grants, err
}
