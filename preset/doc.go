// Package preset makes a Watermill router's RabbitMQ consumers reliable:
// no message is lost, none spins, and a graceful restart costs none an attempt.
//
//	rabbit, err := preset.New(amqp.NewDurableQueueConfig(uri), preset.DefaultSettings(), logger)
//	if err != nil {
//		return err
//	}
//	defer rabbit.Close()
//
//	sub, err := amqp.NewSubscriber(rabbit.Config(), logger) // or: rabbit.NewSubscriber()
//	router.AddMiddleware(rabbit.Middleware)
//
// A handler that fails is tried three times, and its message is then parked in error.queue.
// One that returns [middleware.Permanent] has its message parked in dlx_queue at once.
//
// This package is for watermill-amqp v2. Package presetv3 is the same for v3.
package preset
