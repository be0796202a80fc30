package member

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/fleet/orders"
)

const (
	// shareTick is the time between looks at the use of shared limits.
	shareTick = 100 * time.Millisecond
	// useWindow is the time over which that use is measured. A replica with no call in it is idle, and sends nothing.
	useWindow = 2 * time.Second
	// headroom lets a replica that uses all of its share ask for more.
	headroom = 1.1
	// idleShare is that of a replica with no claim. It is not 0, which would be no limit.
	idleShare = 1e-4

	// Every replica hears every claim, so with many claimants each repeats its own less often.
	shortestPeriod, periodPerClaimant, longestPeriod = 400 * time.Millisecond, 20 * time.Millisecond, 10 * time.Second
	// claimLife is the number of periods for which a claim counts.
	claimLife = 3
	// echoPatience is how long a replica waits to hear its own claim before it takes itself to be out of touch.
	echoPatience = 2 * time.Second
	// claimantLife is how long a replica that is out of touch leaves room for one that it has heard.
	claimantLife = 10 * time.Minute
)

// claim tells all replicas how much of each budget its sender could use, as a fraction of the limit.
type claim struct {
	Instance string             `json:"instance"`
	Wants    map[string]float64 `json:"wants"`
	// Period is the time until the claim is repeated, in nanoseconds.
	Period time.Duration `json:"period"`
}

func (claim) Type() string { return "spillway.claim.v1" }

func (c claim) Validate() error {
	for _, want := range c.Wants {
		if want < 0 || want > 1 {
			return errors.New("a want is not from 0 to 1")
		}
	}
	if c.Period < 0 || c.Period > longestPeriod {
		return errors.New("its period is out of range")
	}
	return orders.CheckID(c.Instance)
}

// use is what a replica does with a budget at one moment. calls counts all that have begun.
type use struct {
	limit float64
	calls uint64
	// waiting is set while a call waits for the limit, and calling while one runs.
	waiting, calling bool
}

// shares divides rate limits among replicas, with no leader. Each hears the same claims, its own
// among them, and divides alike. A new claim counts for the others at once and for its sender a tick later,
// so that they have made room before it is used. It has no clock and no lock of its own.
type shares struct {
	self string
	// listeningSince is zero while the replica has no inbox.
	listeningSince time.Time
	// wants has those heard for each budget, by instance.
	wants map[string]map[string]want
	// history has each budget's uses in the last useWindow, the oldest first.
	history map[string][]timedUse

	sent   claim
	sentAt time.Time
	// unheardSince is when the oldest claim that has not come back was sent, or zero.
	unheardSince time.Time
}

type want struct {
	fraction     float64
	since, until time.Time
	period       time.Duration
}

type timedUse struct {
	use
	at time.Time
}

func newShares(self string) shares {
	return shares{self: self, wants: map[string]map[string]want{}, history: map[string][]timedUse{}}
}

func (s *shares) setListening(listening bool, now time.Time) {
	if s.listeningSince, s.unheardSince = (time.Time{}), (time.Time{}); listening {
		s.listeningSince = now
	}
}

func (s *shares) hear(c claim, now time.Time) {
	if c.Instance == s.self {
		s.unheardSince = time.Time{}
	}
	for budget, byInstance := range s.wants {
		if _, kept := c.Wants[budget]; !kept && byInstance[c.Instance].until.After(now) {
			byInstance[c.Instance] = want{until: now}
		}
	}
	for budget, fraction := range c.Wants {
		if s.wants[budget] == nil {
			s.wants[budget] = map[string]want{}
		}
		w := s.wants[budget][c.Instance]
		if !w.until.After(now) {
			w.since = now
		}
		s.wants[budget][c.Instance] = want{fraction, w.since, now.Add(claimLife * c.Period), c.Period}
	}
}

func (s *shares) isOutOfTouch(now time.Time) bool {
	return s.listeningSince.IsZero() || s.isUnheard(now)
}

func (s *shares) isUnheard(now time.Time) bool {
	return !s.unheardSince.IsZero() && now.Sub(s.unheardSince) > echoPatience
}

// of returns the replica's share of a budget, as a fraction of the limit.
func (s *shares) of(budget string, now time.Time) float64 {
	byInstance := s.wants[budget]
	own, hasClaimed := byInstance[s.self]
	if s.isOutOfTouch(now) {
		// The replica must still make progress.
		if hasClaimed {
			return 1 / float64(len(byInstance))
		}
		return 1 / float64(len(byInstance)+1)
	}
	if !own.until.After(now) || now.Sub(own.since) < shareTick/2 {
		return idleShare
	}
	var all []float64
	for _, w := range byInstance {
		if w.until.After(now) {
			all = append(all, w.fraction)
		}
	}
	return max(fairShare(own.fraction, all), idleShare)
}

// fairShare meets the smallest wants first, and gives the rest equal parts. What nobody wants is spread over all.
func fairShare(own float64, all []float64) float64 {
	slices.Sort(all)
	left := 1.0
	for i, fraction := range all {
		if equal := left / float64(len(all)-i); fraction >= equal {
			return min(own, equal)
		}
		left -= fraction
	}
	return own + left/float64(len(all))
}

// update takes in the use of each budget, and returns the claim to send now, or nil.
func (s *shares) update(uses map[string]use, now time.Time) *claim {
	maps.DeleteFunc(s.history, func(budget string, _ []timedUse) bool { _, used := uses[budget]; return !used })
	next := claim{Instance: s.self, Wants: map[string]float64{}}
	for budget, u := range uses {
		history := slices.DeleteFunc(s.history[budget], func(old timedUse) bool { return now.Sub(old.at) > useWindow })
		s.history[budget] = append(history, timedUse{u, now})
		if fraction := wanted(s.history[budget]); fraction > 0 {
			next.Wants[budget] = fraction
		}
	}
	claimants, longestHeard := s.tidy(now)
	next.Period = min(max(shortestPeriod, time.Duration(claimants)*periodPerClaimant), longestPeriod)

	// A replica that has just begun to listen has not yet heard every claim.
	if s.listeningSince.IsZero() || now.Sub(s.listeningSince) < max(longestHeard, shortestPeriod)+2*shareTick {
		return nil
	}
	isNews := !maps.EqualFunc(next.Wants, s.sent.Wants, func(a, b float64) bool { return (a == 1) == (b == 1) })
	sinceSent := now.Sub(s.sentAt)
	// Only a claim that comes back ends being out of touch, so then even an empty one is repeated.
	if isDue := (len(next.Wants) > 0 || s.isUnheard(now)) && sinceSent >= s.sent.Period-shareTick/2; !isDue && (!isNews || sinceSent < s.sent.Period/5) {
		return nil
	}
	if s.sent, s.sentAt = next, now; s.unheardSince.IsZero() {
		s.unheardSince = now
	}
	return &next
}

// wanted returns the fraction of a limit that the replica could use. Only a wait that lasts shows a backlog.
func wanted(history []timedUse) float64 {
	first, last := history[0], history[len(history)-1]
	if last.waiting && len(history) > 1 && history[len(history)-2].waiting {
		return 1
	}
	// A call that ends without a result lowers the count.
	calls := max(float64(last.calls)-float64(first.calls), 0)
	// A call can outlast the window, and its replica is then no more idle than one that waits.
	if calls == 0 && (last.waiting || last.calling) {
		calls = 1
	}
	return min(headroom*calls/max(last.at.Sub(first.at), shareTick).Seconds()/last.limit, 1)
}

// tidy forgets old claimants. It returns the most that any budget has now, and their longest period.
func (s *shares) tidy(now time.Time) (claimants int, longest time.Duration) {
	for budget, byInstance := range s.wants {
		current := 0
		for instance, w := range byInstance {
			if w.until.After(now) {
				current, longest = current+1, max(longest, w.period)
			} else if !s.isOutOfTouch(now) && now.Sub(w.until) > claimantLife {
				delete(byInstance, instance)
			}
		}
		if claimants = max(claimants, current); len(byInstance) == 0 {
			delete(s.wants, budget)
		}
	}
	return claimants, longest
}

// withdraw returns the claim that gives up all shares, or nil if the replica has none.
func (s *shares) withdraw() *claim {
	if len(s.sent.Wants) == 0 {
		return nil
	}
	return &claim{Instance: s.self}
}
