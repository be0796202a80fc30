package preset

import (
	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/recoverer"
)

// with returns the policy and its hooks in the pipeline's terms.
func (p Policy) with(h hooks) pipeline.Policy {
	policy := pipeline.Policy{
		AckMode:        pipeline.AckMode(p.AcknowledgeMode),
		RequeuePause:   p.RequeuePause,
		MaxAttempts:    1,
		AttemptTimeout: p.Retry.AttemptTimeout,
		PauseAfter:     p.Outage.After,
		Probes:         scheduler.ProbeWaits(p.Outage.ProbeInterval, p.Outage.MaxProbeInterval),
		RateLimit:      p.RateLimit,
		IsPermanent:    h.classifier,
		IsUnavailable:  h.outageClassifier,
		Observe:        h.observe(),
		Tracer:         h.traceAttempt,
	}
	if r := p.Retry; r.Enabled && p.AcknowledgeMode != AckNone {
		policy.MaxAttempts, policy.MaxRetryAfter = r.MaxAttempts, r.MaxRetryAfter
		policy.Waits = backoff.Exponential{Initial: r.InitialInterval, Multiplier: r.Multiplier, Max: r.MaxInterval, Jitter: r.Jitter}
		policy.Stateful, policy.DelayedRetry = !r.Stateless, p.DelayedRetry
	}
	policy.Recoverer, policy.PoisonRecoverer = p.recoverers(h)
	return policy
}

func (p Policy) recoverers(h hooks) (ordinary, poison recoverer.Recoverer) {
	switch {
	case !p.Retry.Enabled && p.DefaultRequeueRejected:
		return Requeue, Reject
	case !p.Retry.Enabled:
		return Reject, Reject
	}
	ordinary, poison = p.Recoverer, p.PoisonRecoverer
	if h.recoverer != nil {
		ordinary = recoverer.Chain(attempt.Shield(h.recoverer), Republish)
	}
	if h.poison != nil {
		poison = recoverer.Chain(attempt.Shield(h.poison), Reject)
	}
	return ordinary, poison
}
