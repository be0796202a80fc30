package recoverer_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/recoverer"
)

func TestAChainPassesOverEveryKindOfFailureAndKeepsTheReasons(t *testing.T) {
	broken := []recoverer.Recoverer{
		nil,
		recoverer.Chain(),
		recoverer.Func(func(context.Context, recoverer.Failure) (recoverer.Verdict, error) {
			return recoverer.Verdict{Outcome: recoverer.Rejected}, nil
		}),
	}
	_, err := recoverer.Chain(broken...).Recover(t.Context(), failure)
	for _, reason := range []string{"nil pointer", "has no recoverer", "names no destination"} {
		require.ErrorContains(t, err, reason)
	}

	verdict, err := recoverer.Chain(append(broken, recoverer.Discard(), recoverer.Requeue())...).Recover(t.Context(), failure)
	require.NoError(t, err)
	assert.Equal(t, recoverer.Discarded, verdict.Outcome)
	assert.ErrorContains(t, verdict.RecoverErr, "names no destination")
}
