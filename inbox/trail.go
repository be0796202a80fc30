package inbox

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/header"
)

// maxTrail is how many handlers a copy may pass through, and still be known when it comes back.
const maxTrail = 8

var errCameBack = errors.New("inbox: this is the handler's own copy of a message that it has handled, and has the same ID; " +
	"to put a message off, return middleware.RetryAfter or give the copy a new ID; a replay of this copy calls the handler again")

// followTrail tells a copy that the handler has sent to its own queue from a redelivery. Skipped as a duplicate,
// such a copy would be lost, or be sent again for ever as a stored output. It then marks the message, and so any copy made of it.
//
// A mark is two digests: of the handler, its topic and the ID; and of the replays that the message had had.
func (e *entry) followTrail() {
	metadata := e.msg.Metadata
	topic := message.SubscribeTopicFromCtx(e.msg.Context())
	own, history := shortDigest(e.row.handler, topic, e.row.messageID)+".", e.header(header.HistoryName)
	replays := shortDigest(history)

	trail := strings.Fields(metadata[header.InboxTrail])
	if i := slices.IndexFunc(trail, func(mark string) bool { return strings.HasPrefix(mark, own) }); i >= 0 {
		if e.cameBack = history == "" || trail[i] == own+replays; !e.cameBack {
			// A person has replayed the copy since, which makes it a message of its own.
			e.row.messageID += " " + trail[i]
		}
		trail = slices.Delete(trail, i, i+1)
	}
	trail = append(trail[max(len(trail)-maxTrail+1, 0):], own+replays)
	metadata.Set(header.InboxTrail, strings.Join(trail, " "))
}

func shortDigest(parts ...string) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", digest[:6])
}
