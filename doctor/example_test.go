package doctor_test

import (
	"context"
	"log"
	"os"

	"github.com/spillway/spillway/doctor"
	"github.com/spillway/spillway/preset"
)

// A service checks its own queues, once its router is running.
func ExampleCheck() {
	settings := preset.DefaultSettings()
	report, err := doctor.Check(context.Background(), doctor.Config{
		URL:        os.Getenv("AMQP_URL"),
		Settings:   &settings,
		WorkQueues: []string{"orders"},
	})
	if err != nil {
		log.Fatal("the broker was not checked: ", err)
	}
	for _, finding := range report.Findings {
		log.Print(finding)
	}
}

// A deployment job mends what it can, and fails on what is left.
func ExampleFix() {
	ctx, config := context.Background(), doctor.Config{URL: os.Getenv("AMQP_URL")}
	report, err := doctor.Check(ctx, config)
	if err != nil {
		log.Fatal(err)
	}
	if err := doctor.Fix(ctx, config, report.Changes()); err != nil {
		log.Fatal(err)
	}
	if report, err = doctor.Check(ctx, config); err != nil {
		log.Fatal(err)
	}
	if err := report.Err(); err != nil {
		log.Fatal(err)
	}
}
