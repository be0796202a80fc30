package spillwaytest

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

const (
	ms          = time.Millisecond
	handlerName = "charge"
)

var (
	errDown       = errors.New("the bank is down")
	errClassified = errors.New("no such account")
)

// step is what a handler does in one call.
type step string

var failures = map[step]error{
	"fail":        errDown,
	"classified":  errClassified,
	"permanent":   middleware.Permanent(errDown),
	"brief wait":  middleware.RetryAfter(errDown, 2*ms),
	"wait":        middleware.RetryAfter(errDown, 45*ms),
	"long wait":   middleware.RetryAfter(errDown, 200*ms),
	"requeue":     middleware.Requeue(errDown),
	"discard":     middleware.Discard(errDown),
	"unavailable": middleware.Unavailable(errDown),
}

// scenario is a random service, and a script for its handler, which succeeds once the script is over.
type scenario struct {
	settings  preset.Settings
	ownPolicy *preset.Policy
	classify  bool
	discard   bool
	script    []step
	outputs   int
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func newScenario(seed uint64) scenario {
	r := rand.New(rand.NewPCG(seed, 0))
	s := scenario{settings: preset.DefaultSettings(), classify: r.IntN(2) == 0, discard: r.IntN(8) == 0, outputs: r.IntN(3)}
	s.settings.Policy = randomPolicy(r)
	s.settings.Topology.QueueType = pick(r, "classic", "quorum")
	s.settings.OrderBy = pick(r, "", "", "", "customer")
	s.settings.BrokerReject = r.IntN(5) == 0
	if r.IntN(4) == 0 {
		own := randomPolicy(r)
		s.ownPolicy = &own
	}
	for range 1 + r.IntN(10) {
		if r.IntN(2) == 0 {
			s.script = append(s.script, "fail")
		} else {
			s.script = append(s.script, pick[step](r,
				"panic", "classified", "permanent", "brief wait", "wait", "wait", "long wait", "requeue", "nack", "discard", "unavailable", "unavailable"))
		}
	}
	return s
}

func randomPolicy(r *rand.Rand) preset.Policy {
	p := preset.DefaultSettings().Policy
	p.AcknowledgeMode = pick(r, preset.AckAuto, preset.AckAuto, preset.AckAuto, preset.AckAuto, preset.AckManual, preset.AckManual, preset.AckNone)
	p.RequeuePause, p.DefaultRequeueRejected = 7*ms, r.IntN(2) == 0
	p.Outage = preset.Outage{ProbeInterval: 5 * ms, MaxProbeInterval: 10 * ms}
	p.Retry.Enabled = r.IntN(8) > 0
	p.Retry.MaxAttempts, p.Retry.MaxRetryAfter = 1+r.IntN(3), 100*ms
	p.Retry.InitialInterval, p.Retry.Multiplier, p.Retry.MaxInterval = 10*ms, pick(r, 1.0, 2), 20*ms
	if !p.Retry.Enabled || p.AcknowledgeMode == preset.AckNone {
		return p
	}
	p.Retry.Stateless = r.IntN(3) > 0
	p.DelayedRetry = pick(r, nil, nil, []time.Duration{0}, []time.Duration{30 * ms}, []time.Duration{30 * ms, 60 * ms})
	p.Recoverer = pick(r, preset.Republish, preset.Republish, preset.Reject, preset.Requeue)
	p.PoisonRecoverer = pick(r, preset.Reject, preset.Republish)
	return p
}

// play is one run of a scenario, by the kit or on a broker.
type play struct {
	scenario
	// ended yields the event that is the message's last.
	ended chan middleware.Event

	mu     sync.Mutex
	calls  []time.Time
	events []string
}

func (s scenario) newPlay() *play { return &play{scenario: s, ended: make(chan middleware.Event, 1)} }

func (p *play) options() []preset.Option {
	options := []preset.Option{preset.WithObserver(p.observe)}
	if p.classify {
		options = append(options, preset.WithClassifier(func(err error) bool { return errors.Is(err, errClassified) }))
	}
	if p.discard {
		options = append(options, preset.WithRecoverer(recoverer.Discard()))
	}
	if p.ownPolicy != nil {
		options = append(options, preset.ForHandler(handlerName, *p.ownPolicy))
	}
	return options
}

func (p *play) observe(e middleware.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.events = append(p.events, fmt.Sprintf("%s attempts=%d kind=%s to=%s wait=%s", e.Outcome, e.Attempts, e.Kind, e.Destination, e.Wait))
	switch e.Outcome {
	case recoverer.Handled, recoverer.Republished, recoverer.Rejected, recoverer.Discarded:
		p.ended <- e
	}
}

func (p *play) handle(msg *message.Message) (outputs []*message.Message, _ error) {
	p.mu.Lock()
	call := len(p.calls)
	p.calls = append(p.calls, time.Now())
	p.events = append(p.events, fmt.Sprintf("call with %s %s %s", msg.UUID, msg.Payload, msg.Metadata.Get("customer")))
	p.mu.Unlock()

	if call < len(p.script) {
		switch p.script[call] {
		case "panic":
			panic("a bug")
		case "nack":
			msg.Nack()
		}
		return nil, failures[p.script[call]]
	}
	for i := range p.outputs {
		outputs = append(outputs, message.NewMessage(fmt.Sprint("receipt-", i), nil))
	}
	if cmp.Or(p.ownPolicy, &p.settings.Policy).AcknowledgeMode == preset.AckManual {
		msg.Ack()
	}
	return outputs, nil
}
