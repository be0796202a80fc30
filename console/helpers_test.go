package console_test

import (
	"fmt"
	"html"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/console"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/preset"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

var (
	failedAt = time.Now().UTC().Add(-time.Hour).Truncate(time.Hour)
	quorum   = amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(math.MaxInt32)}
)

// scene is a console, an error queue, and a work queue for its messages to go back to.
type scene struct {
	*testbroker.Client
	t            *testing.T
	errors, work string
	// config can be changed until the first request.
	config  console.Config
	console *console.Console
	server  *httptest.Server
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	return newSceneOn(t, testbroker.Shared(t), nil)
}

func newSceneOn(t *testing.T, client *testbroker.Client, arguments amqp.Table) *scene {
	s := &scene{Client: client, t: t, errors: client.Name("errors"), work: client.Name("work")}
	s.DeclareQueue(s.errors, arguments)
	s.DeclareQueue(s.work, nil)
	s.config = console.Config{URL: s.URL, Queues: []string{s.errors}, Authorize: func(*http.Request, console.Action) bool { return true }}
	settings := preset.DefaultSettings()
	settings.Fleet.Prefix, s.config.Settings = s.FleetPrefix(), &settings
	return s
}

func (s *scene) link() string {
	if s.server == nil {
		var err error
		s.console, err = console.New(s.config)
		require.NoError(s.t, err)
		mux := http.NewServeMux()
		mux.Handle("/admin/failures/", s.console)
		mux.Handle("/stripped/", http.StripPrefix("/stripped/", s.console))
		mux.Handle("/bare", http.StripPrefix("/bare", s.console))
		mux.Handle("/", s.console)
		s.server = httptest.NewServer(mux)
		s.t.Cleanup(func() {
			s.server.Close()
			require.NoError(s.t, s.console.Close())
		})
	}
	return s.server.URL + "/admin/failures/"
}

func parked(failure header.Failure, d amqp.Delivery) amqp.Publishing {
	copied, _ := wire.Copy(d, 128<<10, func(headers amqp.Table) { failure.Write(headers) })
	return copied
}

func (s *scene) failure(reason string) header.Failure {
	return header.Failure{Queue: s.work, Handler: "ship", Kind: "exhausted", Error: reason, Attempts: 3, LastAt: failedAt}
}

func (s *scene) park(reason, body string) {
	s.Publish("", s.errors, parked(s.failure(reason), amqp.Delivery{Body: []byte(body)}))
}

// parkOrders parks orders 0 to n-1, a minute apart. Every third is out of stock, and the bank has refused the others.
func (s *scene) parkOrders(n int) {
	messages := make([]amqp.Publishing, n)
	for i := range messages {
		failure := s.failure(fmt.Sprintf("order %d: the bank refused", i))
		if i%3 == 2 {
			failure.Error, failure.Handler, failure.Kind = fmt.Sprintf("order %d: out of stock", i), "reserve", "permanent"
		}
		failure.LastAt = failedAt.Add(time.Duration(i-n) * time.Minute)
		messages[i] = parked(failure, amqp.Delivery{
			MessageId: fmt.Sprint("uuid-", i), Body: fmt.Appendf(nil, `{"order":%d}`, i),
			Headers: amqp.Table{"shard": int32(i % 4), "traceparent": fmt.Sprintf("00-%032x-00f067aa0ba902b7-01", i+1)},
		})
	}
	s.Publish("", s.errors, messages...)
	s.AwaitDepth(s.errors, n)
}

func (s *scene) takeBodies(queue string, n int) (bodies []string) {
	for _, d := range s.Take(queue, n) {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}

// page is an answer, after any redirects.
type page struct {
	*http.Response
	scene *scene
	html  string
	// text is what a person sees, on one line, without the test's namespace.
	text string
}

var (
	tag         = regexp.MustCompile(`(?s)<div [^>]* hidden>.*?</div>|<[^>]*>`)
	anchor      = regexp.MustCompile(`(?s)<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>`)
	form        = regexp.MustCompile(`(?s)<form [^>]*action="([^"]*)"[^>]*>(.*?)</form>`)
	hiddenField = regexp.MustCompile(`<input type="hidden" name="([^"]*)" value="([^"]*)"`)
	button      = regexp.MustCompile(`(?s)<button[^>]*?(?: name="([^"]*)" value="([^"]*)")?>(.*?)</button>`)
	checkbox    = regexp.MustCompile(`type="checkbox" name="id" value="([^"]*)"`)
	listedOrder = regexp.MustCompile(`data-row>order (\d+)`)
)

// do takes headers as names and values by turns.
func (s *scene) do(method, target string, values url.Values, headers ...string) page {
	s.t.Helper()
	base, _ := url.Parse(s.link())
	resolved, err := base.Parse(target)
	require.NoError(s.t, err)
	request, err := http.NewRequestWithContext(s.t.Context(), method, resolved.String(), strings.NewReader(values.Encode()))
	require.NoError(s.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := s.server.Client().Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	text := strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(string(body), " "))), " ")
	return page{response, s, string(body), strings.NewReplacer(s.errors, "errors", s.work, "work").Replace(text)}
}

func (s *scene) get(target string) page { return s.do(http.MethodGet, target, nil) }

// read returns a page once the queue has been read.
func (s *scene) read(target string) page {
	s.t.Helper()
	s.get(target).await("Read again")
	return s.get(target)
}

// await loads the page again until it shows a text.
func (p page) await(text string) page {
	t := p.scene.t
	t.Helper()
	defer func() {
		if !strings.Contains(p.text, text) {
			t.Log("the page shows: ", p.text)
		}
	}()
	testbroker.Eventually(t, fmt.Sprintf("the page shows %q", text), func() bool {
		if !strings.Contains(p.text, text) {
			p = p.scene.get(p.Request.URL.String())
		}
		return strings.Contains(p.text, text)
	})
	return p
}

func (p page) resolve(reference string) string {
	target, err := p.Request.URL.Parse(html.UnescapeString(reference))
	require.NoError(p.scene.t, err)
	return target.String()
}

// follow opens the first link that has the text.
func (p page) follow(text string) page {
	p.scene.t.Helper()
	for _, a := range anchor.FindAllStringSubmatch(p.html, -1) {
		if strings.Contains(html.UnescapeString(a[2]), text) {
			return p.scene.get(p.resolve(a[1]))
		}
	}
	require.FailNow(p.scene.t, "no link has "+text, p.text)
	return p
}

// press sends the form of the first button that has the text, with more fields as names and values by turns.
func (p page) press(text string, fields ...string) page {
	p.scene.t.Helper()
	target, values := p.form(text, fields...)
	return p.scene.do(http.MethodPost, target, values)
}

func (p page) form(text string, fields ...string) (target string, values url.Values) {
	p.scene.t.Helper()
	for _, f := range form.FindAllStringSubmatch(p.html, -1) {
		for _, b := range button.FindAllStringSubmatch(f[2], -1) {
			if !strings.Contains(b[3], text) {
				continue
			}
			values = url.Values{b[1]: {b[2]}}
			for _, field := range hiddenField.FindAllStringSubmatch(f[2], -1) {
				values.Add(field[1], html.UnescapeString(field[2]))
			}
			for i := 0; i < len(fields); i += 2 {
				values.Add(fields[i], fields[i+1])
			}
			return p.resolve(f[1]), values
		}
	}
	require.FailNow(p.scene.t, "no button has "+text, p.text)
	return "", nil
}

// outcome waits for the report of an action.
func (p page) outcome() page {
	p.scene.t.Helper()
	return p.await("Back to the list")
}

func (p page) ids() (ids []string) {
	for _, match := range checkbox.FindAllStringSubmatch(p.html, -1) {
		ids = append(ids, match[1])
	}
	return ids
}

// orders returns the numbers of the listed orders.
func (p page) orders() (orders []int) {
	for _, match := range listedOrder.FindAllStringSubmatch(p.html, -1) {
		n, _ := strconv.Atoi(match[1])
		orders = append(orders, n)
	}
	return orders
}
