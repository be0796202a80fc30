package main

import (
	"os"

	"example.com/service"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/spillway/spillway/preset"
)

func main() {
	rabbit := service.Must(preset.New(amqp.NewDurableQueueConfig(os.Args[1]), service.Settings(), nil, service.StopWhenParked))
	defer rabbit.Close()
	service.Run(os.Args[2], service.Must(amqp.NewSubscriber(rabbit.Config(), watermill.NopLogger{})), rabbit.Middleware)
}
