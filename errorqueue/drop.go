package errorqueue

import "context"

// DropOptions adjusts Drop.
type DropOptions struct {
	// DryRun reports what would be dropped, and changes nothing.
	DryRun bool
}

// Drop deletes the selected messages for good. They are not dead-lettered.
func (q *Queue) Drop(ctx context.Context, selection Selection, options DropOptions) (Report, error) {
	if err := selection.requireExplicit(); err != nil {
		return Report{}, err
	}
	ledger := newLedger(options.DryRun)
	err := q.walk(ctx, selection, ledger, func(p *pass) error {
		for msg, original := range p.selected(ctx) {
			if err := ledger.remove(msg, original); err != nil {
				return err
			}
		}
		return nil
	})
	return ledger.report(), err
}
