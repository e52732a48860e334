package core

import "time"

// When a node with lasting memory has gone, its heir often lists the same objects a moment later. An entry
// that is still there then only changes its replica, for less than half the work of sweeping it and making
// it anew. So the sweep waits a little, and meanwhile whatever meets such an entry prunes it.

const (
	// HeirWait is how long after such a node's last report its sweep begins.
	HeirWait = 2 * time.Second
	// MaxHeirWait takes the place of that while a node on the same host lists lasting memory.
	MaxHeirWait = 10 * time.Second
)

// awaitsHeir reports whether the sweep after a node is to wait. It doesn't while another
// node is about to stop, which may have the last replica of what the first one had.
func (c *Core) awaitsHeir(now Instant, gone *Node) bool {
	if !gone.Lasting {
		return false
	}
	wait := HeirWait
	for n := range c.nodes.Live {
		switch {
		case n.Status().Retiring && !n.Lasting:
			return false
		case n.Lasting && !n.MemoryListed() && n.Member.Host == gone.Member.Host:
			wait = MaxHeirWait
		}
	}
	return now < gone.HeardAt().Add(wait)
}
