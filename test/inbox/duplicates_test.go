package inbox_test

import (
	"context"
	"database/sql"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
)

func TestDuplicates(t *testing.T) {
	suite{
		"get the first outputs, byte for byte, with their own context": func(f *fixture) {
			odd := message.NewMessage("\xff\x00uuid", []byte{0, 0xfe, '"'})
			odd.Metadata = message.Metadata{"\xc3": "\x00\xff", "": "", "größe": "<1>"}
			want := []*message.Message{odd, message.NewMessage("", nil), message.NewMessage("large", make([]byte, 1<<20))}
			calls := 0
			h := f.wrap(func(*message.Message) ([]*message.Message, error) { calls++; return want, nil })
			require.Equal(f, want, f.deliver(h, "a"))

			type traceKey struct{}
			again, err := h(message.NewMessageWithContext(context.WithValue(f.Context(), traceKey{}, "trace"), "a", nil))
			require.NoError(f, err)
			require.Equal(f, 1, calls)
			require.Len(f, again, len(want))
			for i, output := range again {
				require.True(f, want[i].Equals(output), "output %d", i)
				require.Equal(f, "trace", output.Context().Value(traceKey{}))
			}
		},

		"of a message with no outputs get none": func(f *fixture) {
			h := f.wrap(func(msg *message.Message) ([]*message.Message, error) { _, err := charge(msg); return nil, err })
			f.deliver(h, "a")
			require.Empty(f, f.deliver(h, "a"))
			f.requireCharges(1)
		},

		"are told by the exact bytes of the ID": func(f *fixture) {
			long := strings.Repeat("x", 100_000)
			ids := []string{
				"a", "A", "a ", " a", "a\x00", "ä", "a\u0308", "\xff", "\xfe", `\xff`, "\ufffd", "😀", "😁", "1", "01",
				"'); DROP TABLE charges; --", long + "1", long + "2", strings.Repeat("\xff", 300),
			}
			h := f.wrap(charge)
			for range 2 {
				for _, id := range ids {
					f.deliver(h, id)
				}
				f.requireCharges(len(ids))
			}
		},

		"are told for each handler": func(f *fixture) {
			h := f.wrap(charge)
			for range 2 {
				for _, delivery := range [][2]string{{"charge", "1"}, {"Charge", "1"}, {"charge1", "1"}, {"charge", "11"}} {
					_, err := h(message.NewMessageWithContext(f.handlerContext(delivery[0]), delivery[1], nil))
					require.NoError(f, err)
				}
				f.requireCharges(4)
			}
		},

		"that run at once charge once, and all get the same output": concurrentDuplicates(sql.LevelDefault),
		"that run at once charge once in serializable transactions": concurrentDuplicates(sql.LevelSerializable),

		"are told by the fallback ID if they have no other": func(f *fixture) {
			byPayload := func(msg *message.Message) string { return string(msg.Payload) }
			h := f.open(inbox.Config{FallbackID: byPayload}).Middleware(charge)
			for _, id := range []string{"", "", "a"} {
				f.deliver(h, id)
			}
			f.requireCharges(2)

			require.ErrorIs(f, f.fail(h, message.NewMessage("", nil), permanent), inbox.ErrNoID)
			require.ErrorIs(f, f.fail(f.wrap(charge), f.newMessage(""), permanent), inbox.ErrNoID)
		},

		"are told by a function of the message, ahead of the UUID": func(f *fixture) {
			h := f.open(inbox.Config{ID: func(msg *message.Message) string { return msg.Metadata["order"] }}).Middleware(charge)
			for _, delivery := range [][2]string{{"a", "7"}, {"b", "7"}, {"a", "8"}, {"c", ""}, {"c", ""}} {
				msg := f.newMessage(delivery[0])
				msg.Metadata.Set("order", delivery[1])
				_, err := h(msg)
				require.NoError(f, err)
			}
			f.requireCharges(3)
		},

		"fail permanently if the stored outputs are damaged": func(f *fixture) {
			h := f.wrap(charge)
			f.deliver(h, "a")
			f.exec("UPDATE spillway_inbox SET outputs = 'damaged'")
			require.ErrorContains(f, f.fail(h, f.newMessage("a"), permanent), "stored outputs cannot be read")
			f.requireCharges(1)
		},
	}.run(t)
}

// concurrentDuplicates fails the first to get the row, which makes those that wait for it compete.
func concurrentDuplicates(isolation sql.IsolationLevel) func(*fixture) {
	return func(f *fixture) {
		const messages, copies = 20, 8
		once := f.open(inbox.Config{Isolation: isolation})
		for i := range messages {
			var calls atomic.Int32
			h := once.Middleware(chargeThen(func(*message.Message) error {
				if calls.Add(1) == 1 {
					return errDeclined
				}
				return nil
			}))
			receipts := make(chan string, copies)
			var running sync.WaitGroup
			for range copies {
				running.Go(func() {
					if outputs, err := h(f.newMessage(strings.Repeat("m", i+1))); err == nil {
						receipts <- outputs[0].UUID
					} else {
						assert.ErrorIs(f, err, errDeclined)
					}
				})
			}
			running.Wait()
			require.Len(f, receipts, copies-1)
			for range copies - 1 {
				require.Equal(f, 1, f.count("charges WHERE receipt = '"+<-receipts+"'"))
			}
			f.requireCharges(i + 1)
		}
	}
}
