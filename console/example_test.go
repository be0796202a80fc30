package console_test

import (
	"log"
	"net/http"
	"os"

	"github.com/spillway/spillway/console"
)

// This service is behind a proxy that logs people in, and that sets two headers.
func Example() {
	failures, err := console.New(console.Config{
		URL: os.Getenv("AMQP_URL"),
		Authorize: func(r *http.Request, action console.Action) bool {
			role := r.Header.Get("X-Role")
			return role == "on-call" || role == "support" && action == console.View
		},
		User: func(r *http.Request) string { return r.Header.Get("X-User") },
		Audit: func(e console.Event) {
			log.Printf("%s by %q: %d messages, ended: %t, done: %d", e.Action, e.User, len(e.IDs), e.Ended, e.Done)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer failures.Close()

	mux := http.NewServeMux()
	mux.Handle("/admin/failures/", failures)
	log.Print(http.ListenAndServe("127.0.0.1:8080", mux))
}
