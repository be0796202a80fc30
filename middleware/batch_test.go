package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/middleware"
)

// deliverTogether hands n messages to a batch of 8, in order, and returns each one's error and the size of each call.
func deliverTogether(t *testing.T, n int, h middleware.BatchFunc) (errs []error, sizes []int) {
	synctest.Test(t, func(*testing.T) {
		handler := middleware.Batch{Size: 8, Wait: time.Second}.Handler(func(ctx context.Context, msgs []*message.Message) error {
			sizes = append(sizes, len(msgs))
			return h(ctx, msgs)
		})
		errs = make([]error, n)
		var running sync.WaitGroup
		for i := range n {
			running.Go(func() { errs[i] = handler(message.NewMessage(strconv.Itoa(i), []byte("intact"))) })
			synctest.Wait()
		}
		running.Wait()
	})
	return errs, sizes
}

func holds(msgs []*message.Message, id string) bool {
	return slices.ContainsFunc(msgs, func(msg *message.Message) bool { return msg.UUID == id })
}

func failedOnes(errs []error) (indexes []int) {
	for i, err := range errs {
		if err != nil {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func TestABatchRunsWhenItIsFullOrItsWaitIsOver(t *testing.T) {
	errs, sizes := deliverTogether(t, 19, func(context.Context, []*message.Message) error { return nil })
	assert.Empty(t, failedOnes(errs))
	assert.Equal(t, []int{8, 8, 3}, sizes)
}

func TestAnUnnamedFailureIsNarrowedDownOnFreshCopies(t *testing.T) {
	for name, failure := range map[string]func() error{
		"error":     func() error { return errors.New("constraint") },
		"permanent": func() error { return middleware.Permanent(errors.New("constraint")) },
		"panic":     func() error { panic("boom") },
		"Goexit":    func() error { runtime.Goexit(); return nil },
		"a stranger named": func() error {
			return middleware.BatchErrors{message.NewMessage("5", nil): errors.New("constraint")}
		},
	} {
		errs, sizes := deliverTogether(t, 8, func(_ context.Context, msgs []*message.Message) error {
			for _, msg := range msgs {
				assert.Equal(t, "intact", string(msg.Payload))
				clear(msg.Payload)
			}
			if holds(msgs, "5") {
				return failure()
			}
			return nil
		})
		assert.Equal(t, []int{5}, failedOnes(errs), name)
		assert.Equal(t, []int{8, 4, 4, 2, 1, 1, 2}, sizes, name)
	}
}

func TestNamedFailuresKeepTheirMarksAndCostOneCall(t *testing.T) {
	errs, sizes := deliverTogether(t, 8, func(_ context.Context, msgs []*message.Message) error {
		slices.Reverse(msgs)
		return middleware.BatchErrors{msgs[0]: middleware.Permanent(errors.New("bad")), msgs[1]: nil, msgs[5]: errors.New("busy")}
	})
	assert.Equal(t, []int{2, 7}, failedOnes(errs))
	assert.True(t, middleware.IsPermanent(errs[7]))
	assert.Equal(t, []int{8}, sizes)
}

func TestAnOutageIsNotNarrowedDown(t *testing.T) {
	errs, sizes := deliverTogether(t, 8, func(context.Context, []*message.Message) error {
		return middleware.Unavailable(errors.New("no database"))
	})
	assert.Len(t, failedOnes(errs), 8)
	assert.Equal(t, []int{8}, sizes)
}

func TestNamedFailuresHideNoErrorOfTheWholeBatch(t *testing.T) {
	errCommit := errors.New("the commit failed")
	for name, whole := range map[string]func(middleware.BatchErrors) error{
		"joined":      func(named middleware.BatchErrors) error { return errors.Join(named, errCommit) },
		"unavailable": func(named middleware.BatchErrors) error { return middleware.Unavailable(named) },
		"requeue":     func(named middleware.BatchErrors) error { return middleware.Requeue(named) },
	} {
		errs, _ := deliverTogether(t, 8, func(_ context.Context, msgs []*message.Message) error {
			return whole(middleware.BatchErrors{msgs[0]: errors.New("bad")})
		})
		assert.Len(t, failedOnes(errs), 8, name)
	}
}

func TestNamedFailuresAreFoundThroughWrappingAndTakeItsMark(t *testing.T) {
	errs, sizes := deliverTogether(t, 8, func(_ context.Context, msgs []*message.Message) error {
		named := middleware.BatchErrors{msgs[3]: errors.New("bad")}
		return errors.Join(middleware.Permanent(fmt.Errorf("insert: %w", named)), nil)
	})
	assert.Equal(t, []int{3}, failedOnes(errs))
	assert.True(t, middleware.IsPermanent(errs[3]))
	assert.Equal(t, []int{8}, sizes)
}

// Such middleware returns at its timeout, and leaves the handler's goroutine behind.
func TestAMessageThatMiddlewareGivesUpOnHoldsUpNoBatch(t *testing.T) {
	for name, timeout := range map[string]time.Duration{"while it collects": 500 * time.Millisecond, "while it runs": 1500 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			batch := middleware.Batch{Size: 8, Wait: time.Second}.Handler(func(context.Context, []*message.Message) error {
				time.Sleep(time.Second)
				return nil
			})
			var running sync.WaitGroup
			handler := middleware.Retry{}.Middleware(func(msg *message.Message) ([]*message.Message, error) {
				if msg.UUID != "0" || middleware.AttemptFromCtx(msg.Context()) > 1 {
					return nil, batch(msg)
				}
				running.Go(func() { _ = batch(msg) })
				time.Sleep(timeout)
				return nil, context.DeadlineExceeded
			})
			for i := range 3 {
				running.Go(func() {
					_, err := handler(message.NewMessage(strconv.Itoa(i), nil))
					assert.NoError(t, err, name)
				})
				synctest.Wait()
			}
			running.Wait()
		})
	}
}
