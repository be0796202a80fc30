package console_test

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
)

// pauseScans holds each scan at its first message until resume is called.
func (s *scene) pauseScans() (resume func()) {
	paused := make(chan struct{})
	s.config.Display = func(*errorqueue.Message) {
		select {
		case <-paused:
		case <-s.t.Context().Done():
		}
	}
	return func() { close(paused) }
}

func TestViewersShareOneScan(t *testing.T) {
	t.Parallel()
	s := newSceneOn(t, testbroker.Shared(t), quorum)
	s.parkOrders(20)
	var read atomic.Int32
	s.config.Display = func(*errorqueue.Message) { read.Add(1) }
	s.link()
	tenTimes := func(work func()) {
		var viewers sync.WaitGroup
		for range 10 {
			viewers.Go(work)
		}
		viewers.Wait()
	}

	tenTimes(func() { s.read("./").follow("the bank refused").follow("the bank refused") })
	assert.EqualValues(t, 20, read.Load())

	s.park("a late one", "")
	stale := s.get("./").await("The queue has changed. It now holds 21 messages")
	assert.NotContains(t, stale.text, "a late one")
	tenTimes(func() { stale.press("Read again").await("a late one") })
	stale.press("Read again").await("Read just now")
	assert.EqualValues(t, 41, read.Load())
	assert.NotContains(t, s.get("./").text, "The queue has changed")

	s.get("messages?q=stock").press("Drop").press("Drop").outcome()
	assert.Contains(t, s.get("./").text, "15 messages in 2 groups")
	assert.EqualValues(t, 41, read.Load(), "an action needs no new scan")
}

func TestFirstPageShowsProgressWhileTheQueueIsRead(t *testing.T) {
	s := newScene(t)
	s.parkOrders(5)
	resume := s.pauseScans()
	loading := s.get("./").await("1 of 5 messages")
	assert.Contains(t, loading.html, `<progress value="1" max="5"`)
	resume()
	loading.await("5 messages in 2 groups")
}

func TestScanWaitsForTheBrokerTheQueueAndAnotherReader(t *testing.T) {
	s := newScene(t)
	proxy := testbroker.NewProxy(t, s.URL)
	s.config.URL = proxy.URL
	proxy.Down()
	s.DeleteQueue(s.errors)
	overview := s.get("./").await("The broker cannot be reached")
	assert.Contains(t, overview.text, "Error queue Unknown")

	proxy.Up()
	overview.await("There is no queue errors")

	proxy.Down()
	s.DeclareQueue(s.errors, nil)
	other, err := amqp.Dial(s.URL)
	require.NoError(t, err)
	defer other.Close()
	channel, err := other.Channel()
	require.NoError(t, err)
	_, err = channel.Consume(s.errors, "", false, false, false, false, nil)
	require.NoError(t, err)
	s.park("the bank refused", "")
	proxy.Up()
	overview.await("The queue is in use")

	require.NoError(t, other.Close())
	overview.await("1 message in 1 group")

	proxy.Down()
	assert.Contains(t, overview.await("This page shows what was read before").text, "the bank refused")
}

func TestScanThatBreaksOffShowsNoPartAndIsNotRepeatedUnasked(t *testing.T) {
	s := newScene(t)
	proxy := testbroker.NewProxy(t, s.URL)
	s.config.URL = proxy.URL
	s.parkOrders(2500)
	resume := s.pauseScans()
	s.get("./").await("1 of 2,500")
	proxy.Down()
	resume()

	failed := s.get("./").await("Nothing has been removed")
	assert.NotContains(t, failed.text, "keeps trying")
	assert.NotContains(t, failed.text, "the bank refused")
	proxy.Up()
	s.AwaitDepth(s.errors, 2500)
	failed.press("Read again").await("2,500 messages in 2 groups")
}

func TestUnusedSnapshotsAndExportsAreDiscarded(t *testing.T) {
	s := newScene(t)
	s.parkOrders(1)
	exported := s.read("messages").press("Export").press("Export").outcome()
	s.park("order 1: later", "")

	s.console.Forget(time.Hour)
	assert.Equal(t, []int{0}, s.get("messages").orders())
	assert.Equal(t, http.StatusOK, exported.follow("Download").StatusCode)
	s.console.Forget(0)
	assert.Equal(t, []int{1, 0}, s.read("messages").orders())
	assert.Equal(t, http.StatusNotFound, exported.follow("Download").StatusCode)
}

func TestWarningOfADeliveryLimitIsOnThePageAndInTheQuestion(t *testing.T) {
	t.Parallel()
	s := newSceneOn(t, testbroker.Shared(t), amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(3)})
	s.parkOrders(1)
	list := s.read("messages")
	assert.Contains(t, list.text, "delivery limit")
	assert.Contains(t, list.press("Export").text, "delivery limit")
}

func TestCloseStopsAnActionAndLosesNothing(t *testing.T) {
	s := newScene(t)
	s.parkOrders(5)
	s.read("messages").press("Replay").press("Replay", "rate", "0.001")
	s.AwaitDepth(s.work, 1)
	require.NoError(t, s.console.Close())
	s.AwaitDepth(s.errors, 4)
	assert.Equal(t, http.StatusServiceUnavailable, s.get("./").StatusCode)
}
