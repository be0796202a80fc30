package inbox_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

// chargesOnceThroughKills runs two processes. It publishes the orders in rounds, and kills one process in the middle of each.
func chargesOnceThroughKills(f *brokerFixture) {
	const copies, seed = 3, 1
	rounds, ordersInRound := 12, 60
	if f.server == nil {
		rounds, ordersInRound = 6, 30 // SQLite in Go is slow under the race detector.
	}
	total := rounds * ordersInRound
	random := rand.New(rand.NewPCG(seed, 0))

	output, stdout, err := os.Pipe()
	require.NoError(f, err)
	defer output.Close()
	defer stdout.Close()
	writes := &writeLog{lines: bufio.NewScanner(output)}
	start := func() process {
		f.Seed = random.Uint64()
		return f.start(f.service, stdout)
	}
	processes := []process{start(), start()}
	awaitBoth := func() {
		testbroker.Eventually(f, "both consume", func() bool { return f.broker.Inspect(f.Orders).Consumers == len(processes) })
	}

	all := orders(total, copies)
	for first := 0; first < total; first += ordersInRound {
		awaitBoth()
		victim := &processes[random.IntN(len(processes))]
		lastOrder := first + random.IntN(ordersInRound*2/3)
		delay := time.Duration(random.IntN(3000)) * time.Microsecond // to any point in a message's life
		killed := make(chan error, 1)
		go func() {
			if err := writes.await(lastOrder); err != nil {
				killed <- err
				return
			}
			time.Sleep(delay)
			killed <- victim.Process.Kill()
		}()
		f.broker.Publish("", f.Orders, all[first*copies:][:ordersInRound*copies]...)
		require.NoError(f, testbroker.Receive(f, killed))
		require.ErrorContains(f, victim.Wait(), "killed")
		*victim = start()
	}

	awaitBoth()
	testbroker.Eventually(f, "every copy has its receipt", func() bool {
		return f.broker.Depth(f.Orders) == 0 && f.broker.Depth(f.Receipts) >= len(all) && f.count("charges") >= total
	})
	for _, p := range processes {
		require.NoError(f, p.stdin.Close())
		require.NoError(f, p.Wait())
	}
	receipts := f.broker.Take(f.Receipts, f.broker.Depth(f.Receipts))
	f.requireEachOnce(total, receipts)
	require.NoError(f, stdout.Close())
	for writes.lines.Scan() {
		writes.count++
	}
	require.Greater(f, writes.count, total, "panics and kills have undone some writes")
	f.Logf("%d orders: %d writes, and %d receipts for %d copies", total, writes.count, len(receipts), len(all))
}

// writeLog reads what the services print.
type writeLog struct {
	lines *bufio.Scanner
	count int
}

// await returns once a service has written the order with this number, or a later one.
func (w *writeLog) await(number int) error {
	for w.lines.Scan() {
		w.count++
		var written int
		if _, err := fmt.Sscanf(w.lines.Text(), "order-%d", &written); err != nil || written >= number {
			return err
		}
	}
	return fmt.Errorf("the services have stopped writing: %w", w.lines.Err())
}
