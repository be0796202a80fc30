package errorqueue

import "context"

// Progress says how far an operation has come.
type Progress struct {
	// Done of Total messages have been read, selected or not. For Import, they have been confirmed.
	Done, Total int
	// Removed and Kept count the messages that the Report of a replay or a drop holds so far.
	Removed, Kept int
}

type progressKey struct{}

// WithProgress returns a context that makes an operation call report as it comes to each message,
// on the operation's goroutine. It is Config.Progress for one call.
func WithProgress(ctx context.Context, report func(Progress)) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

// progressOf returns the function that tells all who asked for an operation's progress.
func (q *Queue) progressOf(ctx context.Context) func(Progress) {
	forCall, _ := ctx.Value(progressKey{}).(func(Progress))
	return func(p Progress) {
		if q.progress != nil {
			q.progress(p.Done, p.Total)
		}
		if forCall != nil {
			forCall(p)
		}
	}
}
