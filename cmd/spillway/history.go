package main

import (
	"cmp"
	"strconv"
	"time"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
)

type historyJSON struct {
	Count        int              `json:"count"`
	Edited       bool             `json:"edited"`
	FirstFailure firstFailureJSON `json:"first_failure"`
	Replays      []replayJSON     `json:"replays"`
}

type firstFailureJSON struct {
	At      string `json:"at,omitempty"`
	Origin  string `json:"origin"`
	Handler string `json:"handler"`
	Kind    string `json:"kind"`
	Error   string `json:"error"`
}

type replayJSON struct {
	At     string `json:"at,omitempty"`
	By     string `json:"by"`
	Edited bool   `json:"edited"`
}

// newHistoryJSON returns nil for a message that was never replayed.
func newHistoryJSON(h errorqueue.History) *historyJSON {
	if h.Count == 0 {
		return nil
	}
	first := h.FirstFailure
	replays := make([]replayJSON, len(h.Replays))
	for i, replay := range h.Replays {
		replays[i] = replayJSON{At: readable.Time(replay.At, time.RFC3339Nano), By: replay.By, Edited: replay.Edited}
	}
	return &historyJSON{
		Count: h.Count, Edited: h.Edited, Replays: replays,
		FirstFailure: firstFailureJSON{
			At: readable.Time(first.At, time.RFC3339Nano), Origin: first.Origin, Handler: first.Handler, Kind: first.Kind, Error: first.Error,
		},
	}
}

func describeHistory(h errorqueue.History) string {
	if h.Count == 0 {
		return ""
	}
	edited := map[bool]string{true: ", edited"}
	when := func(t time.Time) string { return cmp.Or(readable.Time(t, shownTime), unknown) }
	first := h.FirstFailure
	pairs := []string{
		"Replays", strconv.Itoa(h.Count) + edited[h.Edited],
		when(first.At), "first failed in " + originName(first.Origin) + ": " + errorText(first.Error),
	}
	for _, replay := range h.Replays {
		pairs = append(pairs, when(replay.At), "replayed by "+cmp.Or(replay.By, unknown)+edited[replay.Edited])
	}
	return fields(pairs...)
}
