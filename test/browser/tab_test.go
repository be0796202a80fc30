package browser

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

var screenshots = flag.String("screenshots", "", "write a picture of each page to this directory")

func TestMain(m *testing.M) { testbroker.Main(m) }

// tab is a browser of the test's own. Its methods fail the test on any error.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func needsBrowser(t *testing.T) {
	if os.Getenv("SPILLWAY_TEST_ALL") != "1" {
		t.Skip("this test needs a browser: set SPILLWAY_TEST_ALL=1, or run make test-all")
	}
}

func newTab(t *testing.T, options ...chromedp.ExecAllocatorOption) *tab {
	needsBrowser(t)
	options = append(append(chromedp.DefaultExecAllocatorOptions[:], chromedp.WSURLReadTimeout(testbroker.Patience)), options...)
	browser, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(browser)
	var watching sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		closeBrowser()
		watching.Wait()
	})
	require.NoError(t, chromedp.Do(ctx), "is Chromium installed?")

	// This is where a script's exception and a breach of the content security policy show.
	log := chromedp.Console(ctx)
	watching.Go(func() {
		for entry, err := range log {
			if err == nil && entry.Source != "network" && (entry.IsException() || entry.Type == "error") {
				t.Errorf("the browser reports: %s", entry)
			}
		}
	})
	b := &tab{t, ctx}
	b.emulate(looks[0])
	return b
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testbroker.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(b.t, err)
	return result
}

func (b *tab) open(url string) {
	b.t.Helper()
	run(b, chromedp.Navigate(url))
}

func (b *tab) press(keys string) {
	b.t.Helper()
	run(b, chromedp.KeyEvent(keys))
}

// shortcut is press for a key that the page may keep from being typed, which press would type anyway.
func (b *tab) shortcut(key string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: key, Text: key})
	require.NoError(b.t, err)
}

// follow does something that leads to another page, and waits for that page.
func (b *tab) follow(step chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testbroker.Patience)
	defer cancel()
	_, err := chromedp.RunResponse(ctx, step)
	require.NoError(b.t, err)
}

// click follows the first link or button that has the text.
func (b *tab) click(text string) {
	b.t.Helper()
	b.await(text)
	// The page may replace a control between a search for it and a click, unless the two are one step.
	b.follow(chromedp.Evaluate[chromedp.Void](fmt.Sprintf(
		`[...document.querySelectorAll("a, button")].find(e => e.checkVisibility() && e.innerText?.includes(%q)).click()`, text)))
}

func (b *tab) fill(name, value string) {
	b.t.Helper()
	run(b, chromedp.SendKeys(chromedp.CSS(fmt.Sprintf("main [name=%s]", name)), value))
}

func (b *tab) text(selector string) string {
	b.t.Helper()
	return run(b, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).innerText", selector)))
}

// await waits until the page shows a text.
func (b *tab) await(text string) {
	b.t.Helper()
	var shown string
	defer func() {
		if !strings.Contains(shown, text) {
			b.t.Logf("the page shows:\n%s", shown)
		}
	}()
	testbroker.Eventually(b.t, fmt.Sprintf("the page shows %q", text), func() bool {
		// An error means that the page is being replaced.
		shown, _ = chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		return strings.Contains(shown, text)
	})
}

type look struct {
	name, scheme  string
	width, height int64
}

var looks = []look{{"light", "light", 1280, 800}, {"dark", "dark", 1280, 800}, {"phone", "light", 375, 740}}

func (b *tab) emulate(l look) {
	b.t.Helper()
	run(b, chromedp.EmulateViewport(l.width, l.height))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: l.scheme}},
	})
	require.NoError(b.t, err)
}

// Cards hide what overflows them, so the page's own width would not show all that is cut off.
const findOverflow = `[document.documentElement, ...document.querySelectorAll(innerWidth < 400 ? ".card, .detail span" : ".card")]
	.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText.slice(0, 60))`

const findUnnamed = `[...document.querySelectorAll("a:not(svg a), button, input:not([type=hidden]), textarea, progress")]
	.filter(e => !e.textContent.trim() && !e.ariaLabel && !e.labels?.length).map(e => e.outerHTML)`

// inspect checks the page in each look.
func (b *tab) inspect(name string) {
	b.t.Helper()
	assert.Empty(b.t, run(b, chromedp.Evaluate[[]string](findUnnamed)), "%s has controls that a screen reader cannot name", name)
	for _, l := range looks {
		b.emulate(l)
		assert.Empty(b.t, run(b, chromedp.Evaluate[[]string](findOverflow)), "%s is wider than the screen in %s", name, l.name)
		if *screenshots != "" {
			require.NoError(b.t, os.MkdirAll(*screenshots, 0o755))
			require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+l.name+".png"), run(b, chromedp.FullScreenshot(100)), 0o644))
		}
	}
	b.emulate(looks[0])
}
