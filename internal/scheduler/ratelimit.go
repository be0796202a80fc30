package scheduler

import "time"

// timerSlack is how late a timer may be. Calls that fall due within it start together, so that the rate is still reached.
const timerSlack = 10 * time.Millisecond

// rateLimit spaces calls. It saves up no more than timerSlack while the handler is idle or busy.
type rateLimit struct {
	// perSecond is 0 for no limit.
	perSecond float64
	// last is when the latest call was due.
	last time.Time
}

func (r *rateLimit) interval() time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	return time.Duration(min(float64(time.Second)/r.perSecond, float64(century)))
}

// next returns when the next call may start.
func (r *rateLimit) next() time.Time {
	if r.perSecond == 0 || r.last.IsZero() {
		return time.Time{}
	}
	return r.last.Add(r.interval())
}

func (r *rateLimit) take(now time.Time) {
	if r.perSecond == 0 {
		return
	}
	if r.last = r.next(); now.Sub(r.last) > timerSlack {
		r.last = now.Add(-max(timerSlack-r.interval(), 0))
	}
}
