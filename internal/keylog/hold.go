package keylog

import (
	"time"

	"github.com/spillway/spillway/internal/text"
)

// MaxHolds is how many holds the stream has room to restate, at their largest.
const MaxHolds = 1000

// State says where the message that holds a key is.
type State string

// These are stored.
const (
	// Suspect may have crashed a process.
	Suspect State = "suspect"
	// Waiting is in a wait queue, and comes back by itself.
	Waiting State = "waiting"
	// Parked stays until somebody replays or drops it.
	Parked State = "parked"
	// Replayed is on its way back through the work queue, maybe behind a backlog.
	Replayed State = "replayed"
	// Releasing holds the key no longer. The messages that waited behind it are still to be run.
	Releasing State = "releasing"
	// Unproven is no hold. It marks a key's queue that has no follower, and may be half declared or half deleted.
	Unproven State = "unproven"
)

// Hold is a key whose later messages wait for one message, the culprit. Its JSON is a stored format.
type Hold struct {
	Digest string `json:"digest"`
	// Key is for people: it is escaped, and a long one is cut. Only Digest identifies the key.
	Key string `json:"key"`
	// Message is the culprit's ID, as in its spillway-hold header, and UUID what its producer calls it.
	Message string `json:"message"`
	UUID    string `json:"uuid,omitempty"`
	State   State  `json:"state"`
	// Since is when the key was first held.
	Since   time.Time `json:"since"`
	Crashes int       `json:"crashes,omitempty"`
	// Destination is the queue that the culprit was sent to.
	Destination string `json:"destination,omitempty"`
	// Markers counts the messages in the key's queue that are no followers, but markers of a release that was interrupted.
	Markers int `json:"markers,omitempty"`
	// ReleasedBy is who has ordered the key to go on without the culprit, if anybody has.
	ReleasedBy string `json:"released_by,omitempty"`
}

// The longest texts in a Hold, in bytes.
const (
	maxKey  = 255
	maxID   = 128
	maxName = 255
)

func (h Hold) bounded() Hold {
	h.Key, h.UUID, h.ReleasedBy = text.Line(h.Key, maxKey), text.Line(h.UUID, maxID), text.Line(h.ReleasedBy, maxID)
	h.Destination, h.Since = text.Line(h.Destination, maxName), h.Since.UTC()
	return h
}

// Layout is the number of partitions in force. Its JSON is a stored format.
type Layout struct {
	// Partitions is 0 while the work queue is consumed as it is.
	Partitions int `json:"partitions"`
	// Term grows with each layout. Of two with one term the first counts, which shuts out a reader that has lost its lock.
	Term int64 `json:"term"`
	// Claim tells those two apart.
	Claim string `json:"claim"`
}

// MaxPartitions is the most partitions that a layout can have.
const MaxPartitions = 256
