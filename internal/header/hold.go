package header

import "github.com/spillway/spillway/internal/keyhash"

// HoldMark is on the copy of a message that holds its key, so that the message is known again when it comes back.
type HoldMark struct {
	// Queue is the work queue, Digest that of the key, and ID the message's in the list of keys.
	Queue, Digest, ID string
}

// Write puts the mark into a copy's headers.
func (m HoldMark) Write(headers map[string]any) {
	headers[HeldIn], headers[HeldKey], headers[Hold] = m.Queue, m.Digest, m.ID
}

// HoldMarkFor returns the mark that a message has got in this work queue. In any other queue, it is an ordinary message.
func HoldMarkFor(queue string, headers map[string]any) (_ HoldMark, found bool) {
	if String(headers[HeldIn]) != queue {
		return HoldMark{}, false
	}
	m := HoldMark{Queue: queue, Digest: String(headers[HeldKey]), ID: String(headers[Hold])}
	if !keyhash.IsDigest(m.Digest) || !keyhash.IsDigest(m.ID) {
		return HoldMark{}, false
	}
	return m, true
}
