package sqlstore

import (
	"database/sql"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABriefStepDoesNotWaitForEveryHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		writer, began := WriterOf(new(sql.DB), SQLite), time.Now()
		var handlers sync.WaitGroup
		defer handlers.Wait()
		for range 16 {
			handlers.Go(func() {
				assert.NoError(t, writer.Acquire(t.Context()))
				defer writer.Release()
				time.Sleep(time.Second)
			})
		}
		synctest.Wait()

		require.NoError(t, writer.Do(t.Context(), func() error { return nil }))

		assert.Equal(t, 2*time.Second, time.Since(began))
	})
}
