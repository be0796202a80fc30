package scheduler

// shares is the fraction of its rate limit that each handler may use in this process. Its zero value gives each the whole.
type shares struct {
	byHandler map[string]float64
	others    float64
}

func (s shares) limit(h *Handler) {
	share, named := s.byHandler[h.Name]
	if !named {
		share = s.others
	}
	if share > 0 {
		h.limit.perSecond = h.RateLimit * share
	}
}

// ShareLimits gives each named handler a fraction of its RateLimit, and all others, also later ones, another. Fractions are above 0.
func (s *Scheduler) ShareLimits(byHandler map[string]float64, others float64) {
	s.lock()
	defer s.unlock()
	s.shares = shares{byHandler, others}
	for _, q := range s.queues {
		if q.handler != nil {
			s.shares.limit(q.handler)
			s.touch(q)
		}
	}
}
