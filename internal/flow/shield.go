package flow

import (
	"context"

	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/recoverer"
)

// Shield returns r on a goroutine of its own, where even a runtime.Goexit is only an error.
func Shield(r recoverer.Recoverer) recoverer.Func {
	return func(ctx context.Context, failure recoverer.Failure) (verdict recoverer.Verdict, err error) {
		err = guard.Call(func() (err error) {
			verdict, err = r.Recover(ctx, failure)
			return err
		})
		return verdict, err
	}
}
