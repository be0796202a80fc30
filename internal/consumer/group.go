package consumer

import (
	"context"
	"sync"
)

// Group is the subscriptions of a process. Its zero value is ready for use.
//
// Handlers share publishers, and the router closes a publisher as soon as one of its handlers'
// channels closes. So subscriptions that shut down together close their channels together.
type Group struct {
	members sync.Map // of *member
}

type member struct {
	ctx     context.Context
	drained chan struct{}
}

// join adds a subscription that drains when ctx ends. It calls leave when
// it has, which returns when all that are draining beside it have too.
func (g *Group) join(ctx context.Context) (leave func()) {
	this := &member{ctx, make(chan struct{})}
	g.members.Store(this, nil)
	return func() {
		g.members.Delete(this)
		close(this.drained)
		for other := range g.members.Range {
			if other := other.(*member); other.ctx.Err() != nil {
				<-other.drained
			}
		}
	}
}
