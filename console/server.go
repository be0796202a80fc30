package console

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
)

const (
	// maxForm has room for the largest body that can be edited, with every byte escaped.
	maxForm = 4*maxEditorText + 64<<10

	securityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

//go:embed assets templates
var files embed.FS

// request is one that may view the console.
type request struct {
	*http.Request
	w http.ResponseWriter
	// queue is the one that the request is about, and job is set if it names one.
	queue *parkingQueue
	job   *job

	state queueState
	// releases has a function for each snapshot that the request holds.
	releases []func()
}

// problem is an error that has a page of its own.
type problem struct {
	status        int
	Title, Detail string
	// URL and Label are a way on, beside the overview.
	URL, Label string
	// IsShutOut means that the overview would be refused too.
	IsShutOut bool
}

func (p problem) Error() string { return p.Title }

var (
	errShutOut = problem{status: http.StatusForbidden, Title: "Not allowed", IsShutOut: true,
		Detail: "If this is the console of the spillway command, it prints a new link each time that it starts: use the latest. Otherwise, ask whoever runs it."}
	errForbidden = problem{status: http.StatusForbidden, Title: "Not allowed", Detail: "You have no permission for this. Ask whoever runs this console."}
	errNoPage    = problem{status: http.StatusNotFound, Title: "No such page", Detail: "Check the link. The console's own address ends in a slash."}
	errNoQueue   = problem{status: http.StatusNotFound, Title: "No such queue", Detail: "This console does not show the queue that the link names."}
	errNoJob     = problem{status: http.StatusNotFound, Title: "This action is no longer known",
		Detail: "The console has been restarted, or the action is old. This request has changed nothing."}
	errClosed = problem{status: http.StatusServiceUnavailable, Title: "The console has stopped", Detail: "This request has changed nothing.", IsShutOut: true}
)

// routes has a key for each method and page.
func (c *Console) routes() map[string]func(*request) error {
	return map[string]func(*request) error{
		"GET ":         c.overview,
		"GET messages": c.list,
		"GET message":  c.message,
		"POST scan":    c.scanAgain,
		"POST propose": c.propose,
		"GET edit":     c.editor,
		"POST edit":    c.proposeEdit,
		"GET action":   c.showJob,
		"POST action":  c.decideJob,
		"GET download": c.download,
		"GET exports":  c.listExports,
		"GET keys":     c.listKeys,
		"GET search":   c.search,
		"GET doctor":   c.showDoctor,
		"POST doctor":  c.checkAgain,
		"GET fleet":    c.showFleet,
		"GET order":    c.askOrder,
		"POST order":   c.giveOrder,
		"GET log":      c.showLog,
	}
}

// newHandler routes by the last part of the path alone. All links are relative, so the console need not know its prefix.
func (c *Console) newHandler() http.Handler {
	routes := c.routes()
	route := func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", securityPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")

		_, name := path.Split(r.URL.Path)
		// The assets hold no secret, and the page that refuses a person needs them too.
		if slices.Contains([]string{"console.css", "console.js", "icon.svg"}, name) {
			http.ServeFileFS(w, r, files, "assets/"+name)
			return
		}
		h.Set("Cache-Control", "no-store")
		// A prefix can be stripped from a path that lacks its last slash. Relative links would then miss it.
		if typed, err := url.ParseRequestURI(r.RequestURI); name == "" && err == nil && !strings.HasSuffix(typed.Path, "/") {
			withSlash := url.URL{Path: "./" + path.Base(typed.Path) + "/", RawQuery: typed.RawQuery}
			h.Set("Location", withSlash.String())
			w.WriteHeader(http.StatusSeeOther)
			return
		}
		method := r.Method
		if method == http.MethodHead {
			method = http.MethodGet
		}
		if err := c.serve(w, r, routes[method+" "+name]); err != nil {
			showProblem(w, err)
		}
	}
	return http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(http.HandlerFunc(route), maxForm))
}

func (c *Console) serve(w http.ResponseWriter, r *http.Request, route func(*request) error) error {
	switch {
	case !c.config.Authorize(r, View):
		return errShutOut
	case c.tasks.ctx.Err() != nil:
		return errClosed
	case route == nil:
		return errNoPage
	}
	if err := r.ParseForm(); errors.As(err, new(*http.MaxBytesError)) {
		return problem{status: http.StatusRequestEntityTooLarge, Title: "The form is too large", Detail: "Nothing has been changed."}
	} else if err != nil {
		return badRequest(err)
	}

	req := &request{Request: r, w: w, queue: c.queues[0]}
	if id := r.Form.Get("job"); id != "" {
		if req.job = c.jobs.find(id); req.job == nil {
			return errNoJob
		}
		req.queue = req.job.queue
	} else if name := r.Form.Get("queue"); name != "" {
		at := slices.Index(c.config.Queues, name)
		if at < 0 {
			return errNoQueue
		}
		req.queue = c.queues[at]
	}
	defer req.release()
	return route(req)
}

// hold returns a queue's state, whose snapshot can be read until release. It starts a scan if there is no snapshot.
func (r *request) hold(q *parkingQueue) queueState {
	q.scanIfNeeded()
	state, release := q.view()
	r.releases = append(r.releases, release)
	return state
}

// view holds the request's own queue, and sets r.state.
func (r *request) view() *snapshot {
	r.state = r.hold(r.queue)
	return r.state.snapshot
}

// release lets the snapshots be discarded. It comes before the answer is written, so that a slow client holds up nothing.
func (r *request) release() {
	for _, release := range r.releases {
		release()
	}
	r.releases = nil
}

func (c *Console) scanAgain(r *request) error {
	r.queue.scanAgain(r.Form.Get("seen"))
	// Only the name of a page and a query come from the form, so it cannot lead to another site.
	back, err := url.Parse(r.Form.Get("back"))
	if err != nil || !slices.Contains([]string{"messages", "message", "search"}, back.Path) {
		return r.redirect(link("./", r.queue.name))
	}
	return r.redirect(back.Path + "?" + back.Query().Encode())
}

// redirect is not http.Redirect, which would resolve the target against a path that may have lost its prefix.
func (r *request) redirect(target string) error {
	r.w.Header().Set("Location", target)
	r.w.WriteHeader(http.StatusSeeOther)
	return nil
}

// link returns the URL of a page about a queue, with more parameters given as names and values by turns.
func link(page, queue string, parameters ...string) string {
	query := url.Values{"queue": {queue}}
	for p := range slices.Chunk(parameters, 2) {
		query.Set(p[0], p[1])
	}
	return page + "?" + query.Encode()
}

func badRequest(err error) problem {
	return problem{status: http.StatusBadRequest, Title: "This request cannot be understood", Detail: sentence(err)}
}

func showProblem(w http.ResponseWriter, err error) {
	p := problem{status: http.StatusInternalServerError, Title: "The console has failed", Detail: sentence(err)}
	errors.As(err, &p)
	if err := render(w, p.status, "problem", page{Title: p.Title, Content: p}); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

// templates has the layout with each page in it, by the name of the page's file.
var templates = sync.OnceValue(func() map[string]*template.Template {
	pages := map[string]*template.Template{}
	names, _ := fs.Glob(files, "templates/*.html") // The pattern is valid.
	for _, name := range names {
		pages[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.New("layout.html").Funcs(templateFunctions).
			ParseFS(files, "templates/shared/*.html", name))
	}
	return pages
})

func render(w http.ResponseWriter, status int, name string, p page) error {
	var html bytes.Buffer
	if err := templates()[name].Execute(&html, p); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // Nobody is left to tell.
	return nil
}
