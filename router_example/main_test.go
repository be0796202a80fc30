package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

func TestEachOrderEndsInTheRightPlaceOnEveryRun(t *testing.T) {
	url := testbroker.Shared(t).URL
	for range 2 {
		var out strings.Builder
		require.NoError(t, run(url, &out))
		assert.Regexp(t, `^MESSAGE +ATTEMPTS +ENDED +ERROR
good +1 +acked +-
flaky +2 +acked +-
malformed +1 +\S+dlx_queue +cannot decode the payload: .*
failing +3 +\S+error.queue +the currency service is down
panicking +3 +\S+error.queue +panic: no rate for this card
$`, out.String())
	}
}
