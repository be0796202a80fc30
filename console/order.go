package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/view"
)

// The actions on the fleet. Each is an order for a work queue on every replica, as in package fleet.
const (
	// Pause stops the replicas from taking a queue's messages.
	Pause Action = "pause"
	// Resume ends a Pause.
	Resume Action = "resume"
	// Limit sets or ends a queue's rate limit.
	Limit Action = "limit"
	// ParkProbe gets a queue past a message that reports an outage for ever.
	ParkProbe Action = "park-probe"
)

const (
	maxGivenOrders = 100
	// repeatWindow is how long after an order the same form counts as a double click.
	repeatWindow = 30 * time.Second
)

// orderForm is what a person has filled in, or is to.
type orderForm struct {
	Action Action
	// ID makes a form that is sent twice act once.
	ID, Work, Reason, Rate, For string
	// Seen is the time of the order that the page showed, for a form that is to end that order.
	Seen string
	Err  error
}

func (c *Console) readOrder(r *request) (orderForm, error) {
	get := func(name string) string { return strings.TrimSpace(r.Form.Get(name)) }
	f := orderForm{Action: Action(get("do")), ID: cmp.Or(get("id"), rand.Text()), Work: r.Form.Get("work"), Reason: get("reason"), Rate: get("rate"), For: get("for")}
	f.Seen = get("seen-" + string(f.Action))
	switch {
	case !slices.Contains([]Action{Pause, Resume, Limit, ParkProbe}, f.Action) || f.Work == "" || len(f.ID) > 100:
		return f, badRequest(errors.New("it names no order or no queue"))
	case !c.config.Authorize(r.Request, f.Action):
		return f, errForbidden
	}
	return f, nil
}

func (c *Console) askOrder(r *request) error {
	f, err := c.readOrder(r)
	if err != nil {
		return err
	}
	return c.showOrderForm(r, http.StatusOK, f)
}

func (c *Console) showOrderForm(r *request, status int, f orderForm) error {
	p := c.newPage(r, map[Action]string{Pause: "Pause", Resume: "Resume", Limit: "Limit", ParkProbe: "Park the probe"}[f.Action])
	p.Content = f
	return render(r.w, status, "order", p)
}

func (c *Console) giveOrder(r *request) error {
	f, err := c.readOrder(r)
	if err != nil {
		return err
	}
	given := c.fleet.orders.begin(f)
	given.once.Do(func() {
		given.result, given.Err = c.carryOutOrder(r, f)
		c.fleet.orders.end(given)
		c.fleet.status.outdate()
	})
	if given.Err != nil && !errors.Is(given.Err, fleet.ErrNotObeyed) {
		f.ID, f.Err = rand.Text(), given.Err
		return c.showOrderForm(r, http.StatusUnprocessableEntity, f)
	}
	return r.redirect("fleet?given=" + url.QueryEscape(f.ID))
}

func (c *Console) carryOutOrder(r *request, f orderForm) (result fleet.Result, err error) {
	options := fleet.Options{Reason: f.Reason}
	if c.config.User != nil {
		options.By = c.config.User(r.Request)
	}
	if f.For != "" {
		if options.For, err = time.ParseDuration(f.For); err != nil {
			return result, errors.New("the duration must be such as 15m or 2h")
		}
	}
	client := c.fleet.client
	give := map[Action]func(context.Context, string, fleet.Options) (fleet.Result, error){
		Pause: client.Pause, Resume: client.Resume, ParkProbe: client.ParkProbe,
	}[f.Action]
	if f.Action == Limit {
		rate, err := strconv.ParseFloat(f.Rate, 64)
		if f.Rate != "off" && (err != nil || rate <= 0) {
			return result, errors.New("the rate must be a number above 0")
		}
		give = func(ctx context.Context, queue string, options fleet.Options) (fleet.Result, error) {
			return client.Limit(ctx, queue, rate, options)
		}
	}

	if err := c.checkSeen(r.Context(), f); err != nil {
		return result, err
	}
	event := Event{Action: f.Action, User: options.By, Queue: f.Work}
	if err := c.config.audit(event); err != nil {
		return result, err
	}
	// A person who leaves the page must not leave an order half given.
	result, err = give(c.tasks.ctx, f.Work, options)
	event.Ended, event.Done, event.Err = true, len(result.Obeyed), err
	result.LogErr = errors.Join(result.LogErr, c.config.audit(event))
	return result, err
}

// checkSeen keeps one click from ending an order that the person has not seen.
func (c *Console) checkSeen(ctx context.Context, f orderForm) error {
	if f.Seen == "" {
		return nil
	}
	standing, err := c.fleet.client.Orders(ctx)
	ended := map[Action]Action{Resume: Pause, Limit: Limit}[f.Action]
	for _, o := range standing {
		if o.Queue == f.Work && Action(o.Action) == ended && strconv.FormatInt(o.At.UnixNano(), 10) != f.Seen {
			return fmt.Errorf("nothing was changed, since another %s stands now, %s", o.Action, view.Order(o))
		}
	}
	return err
}

// givenOrder is a form that has been sent, and what came of it.
type givenOrder struct {
	form orderForm
	once sync.Once
	// endedAt is guarded by givenOrders.mu. Once it is set, the fields below do not change.
	endedAt time.Time
	result  fleet.Result
	Err     error
}

func (g *givenOrder) Outcome() []string { return view.Outcome(g.result) }
func (g *givenOrder) Advice() string    { return view.Advice(g.result) }
func (g *givenOrder) At() time.Time     { return g.endedAt }
func (g *givenOrder) LogErr() error     { return g.result.LogErr }

// givenOrders holds the recent ones, the oldest first.
type givenOrders struct {
	mu  sync.Mutex
	all []*givenOrder
}

// begin returns the same order for a form that is sent again at once. After the browser's Back, one that
// was changed is another order, and so is one that comes later or after another order for its queue.
func (o *givenOrders) begin(f orderForm) *givenOrder {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, g := range slices.Backward(o.all) {
		if g.form == f && (g.endedAt.IsZero() || time.Since(g.endedAt) < repeatWindow) {
			return g
		}
		if g.form.Work == f.Work {
			break
		}
	}
	o.all = append(o.all[max(len(o.all)-maxGivenOrders, 0):], &givenOrder{form: f})
	return o.all[len(o.all)-1]
}

func (o *givenOrders) end(g *givenOrder) {
	o.mu.Lock()
	defer o.mu.Unlock()
	g.endedAt = time.Now()
}

// find returns the latest order of a form, or nil.
func (o *givenOrders) find(id string) *givenOrder {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, g := range slices.Backward(o.all) {
		if g.form.ID == id && !g.endedAt.IsZero() {
			return g
		}
	}
	return nil
}
