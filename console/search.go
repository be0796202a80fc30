package console

import (
	"net/http"
	"net/url"
)

// hitsPerQueue is few, so that one queue's hits do not push those of the next out of sight.
const hitsPerQueue = 10

// queueHits is what a search has found in one queue.
type queueHits struct {
	*status
	Count, CutBodies int
	Rows             []row
	// URL is that of the list of all.
	URL string
}

// search looks for one text in every queue.
func (c *Console) search(r *request) error {
	p := c.newPage(r, "Search")
	if p.Search == "" {
		return r.redirect(link("messages", r.queue.name))
	}
	f := filter{Values: url.Values{"q": {p.Search}}}
	statuses := c.viewAll(r, &p)
	for _, st := range statuses {
		p.Version += st.version()
	}
	p.Unchanged = r.Header.Get(versionHeader) == p.Version

	all := make([]queueHits, len(statuses))
	for i, st := range statuses {
		all[i] = queueHits{status: st, URL: f.link(st.Name)}
		if p.Unchanged || !st.HasSnapshot {
			continue
		}
		found, err := f.apply(r.Context(), st.snapshot)
		if err != nil {
			return err
		}
		all[i].Count, all[i].CutBodies = len(found), st.snapshot.cutBodies
		if all[i].Rows, err = st.snapshot.rows(st.Name, found[max(len(found)-hitsPerQueue, 0):], p.Search); err != nil {
			return err
		}
	}
	r.release()
	p.Content = all
	return render(r.w, http.StatusOK, "search", p)
}
