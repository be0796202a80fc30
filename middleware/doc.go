// Package middleware holds the parts that decide what happens when a Watermill handler fails.
// They work on any Pub/Sub, alone or together. On RabbitMQ, package preset assembles them.
//
// Together, they go in this order:
//
//	router.AddMiddleware(
//		middleware.Recover{...}.Middleware, // parks what failed for good
//		middleware.Retry{...}.Middleware,   // tries again
//		classifier.Middleware,              // says what is not worth trying again
//		middleware.ManualAck,               // if the handler settles its own messages
//	)
//
// A handler steers them with the error that it returns: see [Permanent], [Unavailable], [RetryAfter], [Requeue] and [Discard].
//
// Throughout, a cancelled context means shutdown: the message goes back to its queue,
// whatever error the handler returned. An exceeded deadline is a failure like any other.
package middleware
