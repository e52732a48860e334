package client

import (
	"strings"
	"sync"

	"mooncake_go/go/guest"
	"mooncake_go/go/object"
)

// MaxSessionKeys is the most keys that one client may have in get sessions, or in put sessions.
const MaxSessionKeys = 1 << 20

// sessions fix the versions of keys that are read over several calls, layer by layer.
type sessions struct {
	mu   sync.Mutex
	open map[string]Location
}

// StartSession looks keys up for gets that are InSession. Those give the bytes
// of the version found now, or fail.
func (c *Client) StartSession(interrupt Interrupt, keys []string) (locations []Location, err error) {
	err = c.call(interrupt, opLookup, len(keys), func(d guest.Deadline) error {
		if locations, err = c.lookup(d, keys, true); err != nil {
			return err
		}
		s := &c.sessions
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.open == nil {
			s.open = map[string]Location{}
		}
		for i, key := range keys {
			delete(s.open, key)
			if l := &locations[i]; l.Err == nil && len(s.open) == MaxSessionKeys {
				l.Err = object.OverLimit("the number of keys in get sessions", MaxSessionKeys+1, "MaxSessionKeys", MaxSessionKeys)
			} else if l.Err == nil {
				s.open[strings.Clone(key)] = *l
			}
		}
		return nil
	})
	return locations, err
}

// EndSession forgets what StartSession found for keys.
func (c *Client) EndSession(keys []string) {
	c.sessions.mu.Lock()
	defer c.sessions.mu.Unlock()
	for _, key := range keys {
		delete(c.sessions.open, key)
	}
}

func (s *sessions) find(gets []Get, locations []Location) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range gets {
		var open bool
		if locations[i], open = s.open[gets[i].Key]; !open && gets[i].Err == nil {
			gets[i].Err = object.Errorf(object.Invalid, "key %q is in no get session", gets[i].Key)
		}
	}
}
