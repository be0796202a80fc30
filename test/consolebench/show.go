package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// largeBody is just under what RabbitMQ 4 takes by default.
const largeBody = 15 << 20

// measureShow prints the memory that "spillway show" takes for one large body of each kind.
func measureShow(command, url string) error {
	connection, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer connection.Close()
	channel, err := connection.Channel()
	if err == nil {
		err = channel.Confirm(false)
	}
	if err != nil {
		return err
	}

	const item = `{"sku":"KT-1"},`
	body := bytes.Repeat([]byte(item), largeBody/len(item))
	copy(body, strings.Repeat(" ", len(item)-1)+"[")
	body[len(body)-1] = ']'
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	if _, err := packer.Write(body); cmp.Or(err, packer.Close()) != nil {
		return errors.New("cannot pack the body")
	}
	for _, kind := range []string{"JSON", "gzip", "binary"} {
		msg := amqp.Publishing{Body: body}
		switch kind {
		case "gzip":
			msg = amqp.Publishing{Body: packed.Bytes(), ContentEncoding: "gzip"}
		case "binary":
			body[0] = 0
		}
		if _, err := channel.QueueDeclare(kind, true, false, false, false, nil); err != nil {
			return err
		}
		if confirm, err := channel.PublishWithDeferredConfirmWithContext(context.Background(), "", kind, false, false, msg); err != nil || !confirm.Wait() {
			return errors.Join(errors.New("the broker did not take the large body"), err)
		}
		show := exec.Command(command, "show", "--all", "--url", url, "--queue", kind)
		show.Stderr = os.Stderr
		if err := show.Run(); err != nil {
			return err
		}
		fmt.Printf("spillway show, 15 MiB of %s: %d MB at its peak, %.1f times the body\n", kind, peakMemory(show)/1e6, float64(peakMemory(show))/largeBody)
	}
	fmt.Println()
	return nil
}
