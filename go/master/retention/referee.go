package retention

// refereeTicks is the referee's memory. It is short so that, when the traffic
// changes, the referee notices long before the census does.
const refereeTicks = 6

// A referee scores a plan against LRU on the latest reuses. It needs no shadow
// cache: either would have hit if the key's age is under its stay.
type referee struct {
	lead     float64 // the weight that only the plan hit, less what only LRU did
	variance float64 // of lead
}

func (r *referee) score(p *plan, l level, age tick, evidence evidence) {
	planHit := float64(age) < p.stay*p.patience[l]
	if lruHit := float64(age) < p.lruStay; planHit == lruHit {
		return
	}
	if planHit {
		r.lead += evidence.weight
	} else {
		r.lead -= evidence.weight
	}
	r.variance += evidence.variance
}

// prefersLRU reports whether the plan trails by more than chance would explain.
func (r *referee) prefersLRU() bool {
	return r.lead < 0 && r.lead*r.lead > doubt*doubt*r.variance
}

// advance ends a tick.
func (r *referee) advance() {
	const fade = 1 - 1.0/refereeTicks
	r.lead, r.variance = faded(r.lead, fade), faded(r.variance, fade*fade)
}
