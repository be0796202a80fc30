package errorqueue_test

import (
	"io"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/errorqueue"
)

// raceExports starts two exports together, again and again, so that each also meets the other's end.
func (s *scene) raceExports(url string, depth int) {
	var operators sync.WaitGroup
	for range 2 {
		queue := s.open(url)
		operators.Go(func() {
			for range 8 {
				if written, err := queue.Export(s.t.Context(), io.Discard, all); err == nil {
					assert.Equal(s.t, depth, written)
				} else {
					assert.ErrorIs(s.t, err, errorqueue.ErrBusy)
				}
			}
		})
	}
	operators.Wait()
	s.AwaitDepth(s.errors, depth)
}

func TestExportsThatRaceAreWholeOrFail(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(_ *testing.T, s *scene) {
		s.parkNumbered(200)
		s.raceExports(s.URL, 200)
	})
}
