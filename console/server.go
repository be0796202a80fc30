package console

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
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

	state           queueState
	releaseSnapshot func()
}

// problem is an error that has a page of its own.
type problem struct {
	status        int
	Title, Detail string
}

func (p problem) Error() string { return p.Title }

var (
	errForbidden = problem{http.StatusForbidden, "Not allowed", "You have no permission for this. Ask whoever runs this console."}
	errNoPage    = problem{http.StatusNotFound, "No such page", "Check the link. The console's own address ends in a slash."}
	errNoQueue   = problem{http.StatusNotFound, "No such queue", "This console does not show the queue that the link names."}
	errNoJob     = problem{http.StatusNotFound, "This action is no longer known",
		"The console has been restarted, or the action is old. This request has changed nothing."}
	errClosed = problem{http.StatusServiceUnavailable, "The console has stopped", "This request has changed nothing."}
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
		return errForbidden
	case c.tasks.ctx.Err() != nil:
		return errClosed
	case route == nil:
		return errNoPage
	}
	if err := r.ParseForm(); errors.As(err, new(*http.MaxBytesError)) {
		return problem{http.StatusRequestEntityTooLarge, "The form is too large", "Nothing has been changed."}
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

// view sets r.state, and starts a scan if there is no snapshot. It is called once.
func (r *request) view() *snapshot {
	r.queue.scanIfNeeded()
	r.state, r.releaseSnapshot = r.queue.view()
	return r.state.snapshot
}

// release lets the snapshot be discarded. It comes before the answer is written, so that a slow client holds up nothing.
func (r *request) release() {
	if r.releaseSnapshot != nil {
		r.releaseSnapshot()
		r.releaseSnapshot = nil
	}
}

func (c *Console) scanAgain(r *request) error {
	r.queue.scanAgain(r.Form.Get("seen"))
	// Only the name of a page and a query come from the form, so it cannot lead to another site.
	back, err := url.Parse(r.Form.Get("back"))
	if err != nil || back.Path != "messages" && back.Path != "message" {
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
	return problem{http.StatusBadRequest, "This request cannot be understood", sentence(err)}
}

func showProblem(w http.ResponseWriter, err error) {
	p := problem{http.StatusInternalServerError, "The console has failed", sentence(err)}
	errors.As(err, &p)
	if err := render(w, p.status, "problem", page{Title: p.Title, Content: p}); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

// templates has the layout with each page in it.
var templates = sync.OnceValue(func() map[string]*template.Template {
	pages := map[string]*template.Template{}
	for _, name := range []string{"overview", "list", "message", "editor", "job", "problem"} {
		pages[name] = template.Must(template.New("layout.html").Funcs(templateFunctions).
			ParseFS(files, "templates/layout.html", "templates/status.html", "templates/"+name+".html"))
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
