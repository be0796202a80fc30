package consumer

import (
	"slices"
	"sync"

	"github.com/spillway/spillway/internal/flow"
)

// sortByKey takes the place of the workers. Each delivery gets a goroutine, which
// waits for the earlier ones with its key and then for a place. The prefetch bounds them.
func (n *session) sortByKey() {
	n.turn.Lock()
	defer n.turn.Unlock()
	for d := n.next(); d != nil; d = n.next() {
		var isFirst <-chan struct{}
		isFirst, d.releaseKey = n.keys.join(d.Key(n.OrderBy, n.Marshaler))
		d.replaced = true
		n.spawn(func() {
			select {
			case <-isFirst:
			case <-d.Stopping:
			}
			if flow.Closed(isFirst) && d.Resume() {
				n.handle(d)
				return
			}
			n.settle(d, blameless)
			d.finish()
		})
	}
}

// keys holds a line of messages for each key. Its zero value is ready for use.
// It outlives a session, so a redelivery also waits for a handler that still runs from before a reconnect.
type keys struct {
	mu    sync.Mutex
	lines map[string][]chan struct{}
}

// join puts a message at the end of its key's line, and returns a channel that is closed when it is first.
// A message with no key is first at once. It must call leave once, first or not.
func (k *keys) join(key string) (isFirst <-chan struct{}, leave func()) {
	turn := make(chan struct{})
	if key == "" {
		close(turn)
		return turn, func() {}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.lines == nil {
		k.lines = map[string][]chan struct{}{}
	}
	if k.lines[key] = append(k.lines[key], turn); len(k.lines[key]) == 1 {
		close(turn)
	}
	return turn, func() { k.leave(key, turn) }
}

func (k *keys) leave(key string, turn chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	position := slices.Index(k.lines[key], turn)
	line := slices.Delete(k.lines[key], position, position+1)
	if len(line) == 0 {
		delete(k.lines, key)
		return
	}
	k.lines[key] = line
	if position == 0 {
		close(line[0])
	}
}
