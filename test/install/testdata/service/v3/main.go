package main

import (
	"os"

	"example.com/service"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"

	"github.com/spillway/spillway/presetv3"
)

func main() {
	rabbit := service.Must(presetv3.New(amqp.NewDurableQueueConfig(os.Args[1]), service.Settings(), nil, service.StopWhenParked))
	defer rabbit.Close()
	service.Run(os.Args[2], service.Must(amqp.NewSubscriber(rabbit.Config(), watermill.NopLogger{})), rabbit.Middleware)
}
