package preset

import (
	"context"
	"fmt"

	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/recoverer"
)

// Recovery is one of the preset's own recoverers. It serves as a setting, and as
// a [recoverer.Recoverer] that a recoverer of yours can chain or call under [Preset.Middleware].
type Recovery string

const (
	// Republish parks the message in the error queue, or in the dead-letter queue if that fails.
	Republish Recovery = "republish"
	// Reject parks it through the work queue's dead-letter exchange: the one in the amqp.Config, or else the preset's.
	Reject Recovery = "reject"
	// Requeue sends it back to its queue after a pause. A message that always fails comes back for ever.
	Requeue Recovery = "requeue"
)

// Recover disposes of the delivery that ctx belongs to.
func (r Recovery) Recover(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
	switch r {
	case Republish:
		return pipeline.Republish(ctx, failure)
	case Reject:
		return pipeline.Reject(ctx, failure)
	case Requeue:
		return recoverer.Verdict{Outcome: recoverer.Requeued}, nil
	}
	return recoverer.Verdict{}, fmt.Errorf("there is no recovery %q", string(r))
}
