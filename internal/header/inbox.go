package header

const (
	// Committed is "true" on a copy of a message whose handler has committed under the inbox, and whose outputs were not all sent.
	// A replay sends the stored outputs and does not call the handler, so an edit has no effect.
	Committed = prefix + "committed"

	// InboxTrail lists the handlers under an inbox that a message was copied from. It is no
	// bookkeeping, which is taken off a handler's outputs: it has to last through other handlers.
	InboxTrail = "x-inbox-trail"
)
