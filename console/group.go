package console

import (
	"sync"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
)

// maxSummarized bounds the memory for errors that are all different. A later group is labelled with its first message's error.
const maxSummarized = 20_000

// group is an errorqueue.Group, without its counts.
type group struct {
	ID, Origin, Error string
	isSummarized      bool
}

// grouper sorts the messages of a scan into groups. It works out their errors on a goroutine of its own, while the scan waits for the broker.
type grouper struct {
	byID map[string]*group
	// members takes each message's error, with its group's ID as the origin, so that the summary says which group is which.
	members     chan errorqueue.Message
	summary     []errorqueue.Group
	summarizing sync.WaitGroup
}

func newGrouper() *grouper {
	g := &grouper{byID: map[string]*group{}, members: make(chan errorqueue.Message, 1024)}
	g.summarizing.Go(func() {
		g.summary = errorqueue.Summarize(func(yield func(errorqueue.Message) bool) {
			for member := range g.members {
				if !yield(member) {
					return
				}
			}
		})
	})
	return g
}

func (g *grouper) add(msg errorqueue.Message) *group {
	id := msg.GroupID()
	found := g.byID[id]
	if found == nil {
		found = &group{id, readable.Shorten(msg.Origin, maxLabel), readable.Shorten(msg.Error, maxLabel), len(g.byID) < maxSummarized}
		g.byID[id] = found
	}
	if found.isSummarized {
		g.members <- errorqueue.Message{Origin: id, Error: msg.Error}
	}
	return found
}

// finish gives each group the error that its messages share.
func (g *grouper) finish() {
	close(g.members)
	g.summarizing.Wait()
	for _, summarized := range g.summary {
		g.byID[summarized.Origin].Error = readable.Shorten(summarized.Error, maxLabel)
	}
}
