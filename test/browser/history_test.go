package browser

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

// driver is what both browsers do for a test. Clicks and keys are real ones, since only those count for a restored form.
type driver interface {
	open(url string)
	evaluate(expression string) string
	hit(selector string)
	enter(selector, text string)
}

func (b *tab) evaluate(expression string) string {
	// An error means that the page is being replaced.
	value, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	return value
}

// hit aims by the page's own script, because the document that chromedp knows may have gone into the back/forward cache.
func (b *tab) hit(selector string) {
	b.t.Helper()
	at := run(b, chromedp.Evaluate[[]float64](fmt.Sprintf(
		`(e => { e.scrollIntoView(); const r = e.getBoundingClientRect(); return [r.x + 6, r.y + r.height / 2] })(document.querySelector(%q))`, selector)))
	run(b, chromedp.MouseClickXY(at[0], at[1]))
}

func (b *tab) enter(selector, text string) {
	b.hit(selector)
	b.press(text)
}

// visit is a person at a console of their own.
type visit struct {
	driver
	*scene
	t    *testing.T
	link string
}

func (v visit) await(text string) {
	v.t.Helper()
	var shown string
	defer func() {
		if !strings.Contains(shown, text) {
			v.t.Logf("the page shows:\n%s", shown)
		}
	}()
	testbroker.Eventually(v.t, "the page shows "+text, func() bool {
		shown = v.evaluate(`document.readyState === "complete" && document.body.innerText`)
		return strings.Contains(shown, text)
	})
}

// press clicks a button by its value, and waits for the page that has the text.
func (v visit) press(value, text string) {
	v.t.Helper()
	v.hit("button[value=" + value + "]")
	v.await(text)
}

func (v visit) travel(steps int, text string) {
	v.t.Helper()
	v.evaluate(fmt.Sprintf("history.go(%d)", steps))
	v.await(text)
}

func (v visit) tickedRows() string {
	return v.evaluate(`[...document.querySelectorAll("tbody tr:has(:checked) [data-row]")].map(a => a.innerText)`)
}

func TestBackForwardAndReloadNeverMoveATickOrAFilter(t *testing.T) {
	for name, b := range map[string]struct {
		start    func(*testing.T) driver
		hasCache bool
	}{
		"Chromium": {func(t *testing.T) driver { return newTab(t) }, true},
		"Chromium without its cache": {func(t *testing.T) driver {
			return newTab(t, chromedp.Flag("disable-back-forward-cache", true))
		}, false},
		"Firefox": {func(t *testing.T) driver { return newFirefox(t) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			browser := b.start(t)
			for _, isCacheable := range slices.Compact([]bool{false, b.hasCache}) {
				t.Run(fmt.Sprint("cacheable: ", isCacheable), func(t *testing.T) {
					v := visit{driver: browser, scene: newScene(t), t: t}
					v.isCacheable = isCacheable
					for _, reason := range []string{"alpha", "beta", "gamma", "delta"} {
						v.park(reason, reason)
					}
					v.link = v.serve(t)
					v.searchAndGoBack()
					v.tickAndGoBack()
				})
			}
		})
	}
}

func (v visit) searchAndGoBack() {
	v.open(v.link + "messages")
	v.await("alpha")
	v.evaluate(`document.body.dataset.visited = "yes"`)
	v.hit("summary")
	v.enter("[name=handler]", "beta")
	v.hit(".filters button")
	v.await("Matching messages")

	v.travel(-1, "All messages")

	if v.isCacheable {
		require.Equal(v.t, "yes", v.evaluate("document.body.dataset.visited"), "the page came from the back/forward cache")
	}
	testbroker.Eventually(v.t, "the form is as empty as the list's filter", func() bool {
		return v.evaluate(`document.querySelector("[name=handler]").value === ""`) == "true"
	})
	v.travel(1, "handler beta")
	assert.Equal(v.t, "beta", v.evaluate(`document.querySelector("[name=handler]").value`))
}

func (v visit) tickAndGoBack() {
	v.open(v.link + "messages")
	v.await("alpha")
	v.hit("tbody tr:nth-child(2) input")
	v.press("drop", "Drop 1 message?")

	v.t.Log("A tick stays on its message when a row above it goes.")
	v.evaluate(`fetch("messages").then(r => r.text()).then(async list => {
		const id = list.match(/name="id" value="(\w+)"/)[1];
		const question = await fetch("propose", {method: "POST", body: new URLSearchParams({action: "replay", id})});
		fetch(question.url, {method: "POST", body: new URLSearchParams({decision: "confirm"})});
	})`)
	v.AwaitDepth(v.work, 1)
	v.travel(-1, "1 selected")
	assert.Equal(v.t, "gamma", v.tickedRows())
	testbroker.Eventually(v.t, "a reload shows that the row has gone", func() bool {
		v.evaluate(`document.body.remove(), location.reload()`)
		v.await("1 selected")
		return strings.HasPrefix(v.evaluate(`document.querySelector("#list h2").innerText.trim()`), "3 messages")
	})
	assert.Equal(v.t, "gamma", v.tickedRows())

	v.t.Log("A tick whose message has gone is neither another message nor the whole list.")
	v.press("drop", "Drop 1 message?")
	v.await("gamma")
	v.press("confirm", "Dropped 1 message")
	// The report may or may not have taken the question's place in the history.
	v.evaluate(`navigation.traverseTo(navigation.entries().findLast(entry => entry.url.endsWith("messages")).key)`)
	v.await("1 selected")
	v.press("drop", "These messages are no longer here")

	left := v.Take(v.errors, 2)
	assert.Equal(v.t, "alpha beta", string(left[0].Body)+" "+string(left[1].Body))
}
