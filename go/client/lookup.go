package client

import (
	"slices"
	"time"

	"mooncake_go/go/guest"
	"mooncake_go/go/object"
	"mooncake_go/go/wire"
)

// A Location is where an object was when it was looked up, or why it wasn't.
type Location struct {
	found    wire.Found
	replicas []wire.Replica // nearest first
	tried    []wire.Replica // of this version, in vain
	until    time.Duration  // the guest.BootTime up to which reads may start from it
	kept     bool           // from an earlier call
	Err      error
}

// Size is the object's size.
func (l *Location) Size() uint64 { return l.found.Size }

// keepable is false for a file, which has no stamp: another host may go on seeing one that is deleted.
func (l *Location) keepable() bool { return l.replicas[0].Tier != object.DFS }

// Lookup finds keys, and leases the hits.
func (c *Client) Lookup(interrupt Interrupt, keys []string) (locations []Location, err error) {
	err = c.call(interrupt, opLookup, len(keys), func(d guest.Deadline) error {
		locations, err = c.lookup(d, keys, false)
		return err
	})
	return locations, err
}

// lookup asks the master. read says that the objects are about to be read.
func (c *Client) lookup(d guest.Deadline, keys []string, read bool) ([]Location, error) {
	locations := make([]Location, len(keys))
	asked := keys
	if slices.ContainsFunc(keys, func(key string) bool { return object.CheckKey(key) != nil }) {
		asked = slices.Clone(keys)
		for i, key := range keys {
			if locations[i].Err = object.CheckKey(key); locations[i].Err != nil {
				asked[i] = "" // which names nothing
			}
		}
	}
	var failure error
	for start := 0; start < len(keys); start += wire.MaxFrameKeys {
		end := min(start+wire.MaxFrameKeys, len(keys))
		if failure == nil {
			failure = c.lookupFrame(d, asked[start:end], read, locations[start:end])
		}
		for i := start; failure != nil && i < end; i++ {
			if locations[i].Err == nil {
				locations[i].Err = failure
			}
		}
	}
	if failure != nil && cutShort(failure) == nil {
		c.complain(failure)
	}
	return locations, cutShort(failure)
}

func (c *Client) lookupFrame(d guest.Deadline, keys []string, read bool, locations []Location) error {
	report, sent := c.usage.take(c.config.Tenant)
	defer sent()
	request, asked := wire.Lookup{Tenant: c.config.Tenant, Keys: keys, Read: read, Report: report}, guest.BootTime()
	var reply wire.Locations
	if err := c.withMaster(d.WithPatience(c.patience()), func(conn *wire.Conn) error {
		reply = wire.Locations{}
		if err := conn.Call(wire.KindLookup, &request, &reply); err != nil {
			return err
		}
		replicas := 0
		for _, found := range reply.Objects {
			if replicas += int(found.Replicas); found.Code == 0 && found.Replicas == 0 {
				return wire.Malformed("it has found an object nowhere")
			}
		}
		if len(reply.Objects) != len(keys) || len(reply.Replicas) != replicas {
			return wire.Malformed("it answers %d keys of %d", len(reply.Objects), len(keys))
		}
		return c.meet(conn, reply.Membership)
	}); err != nil {
		return err
	}
	for i, found := range reply.Objects {
		l := &locations[i]
		l.found, l.replicas, reply.Replicas = found, reply.Replicas[:found.Replicas], reply.Replicas[found.Replicas:]
		if l.Err == nil {
			l.Err = object.Code(found.Code).Err()
		}
		c.peers.Rank(l.replicas)
		l.until = asked + min(reply.Lease, wire.KeepLocations)
	}
	c.kept.keep(keys, locations, asked)
	return nil
}
