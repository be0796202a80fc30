package browser

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

// demo is what "make console" runs.
type demo struct {
	mu   sync.Mutex
	link string
	// handled counts the replayed messages that its consumers have handled.
	handled int
}

func startDemo(t *testing.T) *demo {
	program := filepath.Join(t.TempDir(), "consoledemo")
	output, err := exec.Command("go", "build", "-o", program, "../consoledemo").CombinedOutput()
	require.NoError(t, err, "%s", output)

	command := exec.Command(program)
	if *screenshots == "" {
		command.Args = append(command.Args, "-incident=4s")
	}
	lines, err := command.StdoutPipe()
	require.NoError(t, err)
	command.Stderr = command.Stdout
	require.NoError(t, command.Start())
	d, started, ended := new(demo), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for scanner := bufio.NewScanner(lines); scanner.Scan(); {
			t.Log(scanner.Text())
			if line := strings.TrimSpace(scanner.Text()); strings.HasPrefix(line, "http://") {
				d.link = line
				close(started)
			} else if _, count, found := strings.Cut(line, "has now handled: "); found {
				d.mu.Lock()
				d.handled += atoi(count)
				d.mu.Unlock()
			}
		}
	}()
	t.Cleanup(func() {
		assert.NoError(t, command.Process.Signal(os.Interrupt))
		<-ended
		assert.NoError(t, command.Wait())
	})
	select {
	case <-started:
	case <-ended:
		t.Fatal("the demo has ended")
	}
	return d
}

func atoi(text string) (n int) {
	_, _ = fmt.Sscan(strings.ReplaceAll(text, ",", ""), &n)
	return n
}

func (d *demo) awaitHandled(t *testing.T, n int) {
	t.Helper()
	testbroker.Eventually(t, fmt.Sprint("the consumers have handled ", n), func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.handled == n
	})
}

func TestConsoleTakesAnOperatorThroughAnIncident(t *testing.T) {
	b := newTab(t)
	d := startDemo(t)

	b.open(d.link)
	for _, text := range []string{"connection refused", "receipts.wait.2m", "tidy-up"} {
		b.await(text)
	}
	b.inspect("overview")
	b.click("and what to do")
	b.await("--fix")
	b.inspect("doctor")
	b.click("Overview")

	t.Log("The keyboard alone leads to the largest group, and ticks two of its messages.")
	b.press("j")
	b.follow(chromedp.KeyEvent(kb.Enter))
	refused := atoi(b.text("form[action=propose] h2"))
	require.Greater(t, refused, 100)
	for range 2 {
		b.press("j")
		run(b, chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(chromedp.ModifierShift)))
		b.press(" ")
	}
	assert.Equal(t, "2 selected", b.text("#scope"))
	b.inspect("list")
	b.click("Replay…")
	b.click("Replay 2 messages")
	b.await("Replayed 2 messages")
	d.awaitHandled(t, 2)

	t.Log("A slow replay shows its progress, and can be stopped.")
	b.click("Back to the list")
	b.click("Replay…")
	b.fill("rate", "2")
	b.inspect("question")
	b.follow(chromedp.KeyEvent(kb.Enter))
	b.await("at up to 2 a second")
	b.inspect("progress")
	b.click("Stop")
	b.await("It was stopped")
	b.inspect("stopped")

	t.Log("The rest follow, and the consumer gets each once.")
	b.click("Back to the list")
	b.click("Replay…")
	b.click("Replay ")
	b.await("Confirmed by the broker")
	d.awaitHandled(t, refused)
	b.click("Back to the list")
	b.await("No messages match")
	b.inspect("no-match")

	t.Log("A message that fails again comes back with its history.")
	b.click("Go to the overview")
	b.click("no exchange rate")
	b.follow(chromedp.Click(chromedp.CSS("a[data-row]")))
	trace := b.text("#trace")
	b.click("Replay…")
	b.click("Replay 1 message")
	b.await("Replayed 1 message")
	b.click("Go to the overview")
	b.await("The queue has changed")
	b.inspect("stale")
	b.click("Read again")
	b.await("Read just now")
	b.shortcut("/")
	b.press(trace)
	b.follow(chromedp.KeyEvent(kb.Enter))
	b.await("trace ID: " + trace)
	b.inspect("search")
	b.click("Open the list of 1")
	run(b, chromedp.Click(chromedp.CSS("summary")))
	b.inspect("filters")
	b.click("no exchange rate")
	b.await("Replayed by demo")
	b.inspect("message")

	t.Log("An edit that breaks the JSON is warned of, and a sound one is handled.")
	b.click("Edit…")
	b.inspect("editor")
	b.replaceInEditor(`"EURO"`, `"EUR`)
	b.click("Review the changes")
	b.await("not valid JSON")
	b.inspect("diff")
	b.click("Edit again")
	b.replaceInEditor(`"EUR`, `"EUR"`)
	b.click("Review the changes")
	assert.Equal(t, `"currency": "EUR",`, strings.TrimSpace(b.text("ins")))
	b.click("Replay 1 message")
	b.await("Replayed the edited message")
	d.awaitHandled(t, refused+1)

	t.Log("A panic shows its stack, and its group can be exported and dropped.")
	b.click("Go to the overview")
	b.click("nil pointer")
	b.follow(chromedp.Click(chromedp.CSS("a[data-row]")))
	b.await("shop.go")
	b.inspect("panic")
	b.click("All messages with this error")
	b.click("Export…")
	b.click("Export ")
	b.await("Download")
	b.inspect("exported")
	b.click("Exports")
	b.inspect("exports")
	b.click(" from error.queue")
	b.click("exported…")
	b.await("has not been downloaded")
	b.inspect("drop")
	b.click("Drop ")
	b.await("Deleted from error.queue")
	b.click("Go to the overview")
	assert.NotContains(t, b.text("#content"), "nil pointer")

	t.Log("A bar of the chart leads to its messages.")
	inBar := atoi(run(b, chromedp.TextContent(chromedp.CSS("svg a title"))))
	b.follow(chromedp.Click(chromedp.CSS("svg a rect")))
	assert.Equal(t, inBar, atoi(b.text("form[action=propose] h2")))

	t.Log("The fleet has three replicas, and the replay of a held key's message succeeds.")
	b.click("Fleet")
	b.await("3 running")
	b.open(d.link)
	b.click("locked for an audit")
	b.follow(chromedp.Click(chromedp.CSS("a[data-row]")))
	b.await("acct_11")
	b.click("Replay…")
	b.click("Replay 1 message")
	d.awaitHandled(t, refused+2)
}

func (b *tab) replaceInEditor(old, replacement string) {
	b.t.Helper()
	editor := chromedp.CSS("textarea")
	run(b, chromedp.SetValue(editor, strings.Replace(run(b, chromedp.Value(editor)), old, replacement, 1)))
}
