package flow

import (
	"context"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
)

type attemptWatch struct {
	uuid, handler string
	seen          atomic.Bool
}

type attemptWatchKey struct{}

// WatchAttempts is for middleware that must run once for each attempt of one message, as the inbox must. After the handler has returned,
// nested reports whether middleware that retries or parks msg has run inside it, which is the wrong order.
func WatchAttempts(ctx context.Context, msg *message.Message) (_ context.Context, nested func() bool) {
	watch := &attemptWatch{uuid: msg.UUID, handler: message.HandlerNameFromCtx(ctx)}
	return context.WithValue(ctx, attemptWatchKey{}, watch), watch.seen.Load
}

// NoteAttempts is called by middleware that retries or parks msg.
func NoteAttempts(ctx context.Context, msg *message.Message) {
	watch, ok := ctx.Value(attemptWatchKey{}).(*attemptWatch)
	if ok && watch.uuid == msg.UUID && watch.handler == message.HandlerNameFromCtx(ctx) {
		watch.seen.Store(true)
	}
}
