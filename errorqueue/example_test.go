package errorqueue_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/spillway/spillway/errorqueue"
)

// Replay what failed while a dependency was down, at a pace that it can take.
func Example() {
	ctx := context.Background()
	queue, err := errorqueue.Open(ctx, errorqueue.Config{URL: os.Getenv("AMQP_URL")})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close()

	outage := errorqueue.Selection{Origin: "payments", Match: "connection refused"}
	report, err := queue.Replay(ctx, outage, errorqueue.ReplayOptions{Rate: 50})
	fmt.Println("replayed:", len(report.IDs))
	for _, kept := range report.Kept {
		fmt.Println("kept:", len(kept.IDs), kept.Reason)
	}
	if err != nil {
		log.Print(err)
	}
}

func ExampleQueue_Messages() {
	ctx := context.Background()
	queue, err := errorqueue.Open(ctx, errorqueue.Config{URL: os.Getenv("AMQP_URL"), Queue: "dlx_queue"})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close()

	for msg, err := range queue.Messages(ctx, errorqueue.Selection{Limit: 10}) {
		if err != nil {
			log.Print(err)
			break
		}
		fmt.Printf("%s failed in %q: %q\n", msg.ID, msg.Origin, msg.Error)
	}
}
