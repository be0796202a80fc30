package keylog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/topology"
)

const (
	// restateAfter is how far the stream may grow past what it says of a hold. The broker trims it at well over twice that.
	restateAfter = topology.KeyLogBytes * 3 / 8
	// reviewEvery is how far it grows between searches for what is due.
	reviewEvery = 64 << 10
	// entryOverhead is more than the broker stores with an entry, beside its route.
	entryOverhead = 256
)

// entry is one message of the stream, with at most one of Hold, End, Release, Layout and Begin. Its JSON is a stored format.
type entry struct {
	// ID lets a writer, or whoever expects it, see the entry go by.
	ID      string      `json:"id,omitempty"`
	Hold    *Hold       `json:"hold,omitempty"`
	End     string      `json:"end,omitempty"`
	Release *release    `json:"release,omitempty"`
	Layout  *Layout     `json:"layout,omitempty"`
	Begin   *tenureName `json:"begin,omitempty"`
	// Tenure makes a Hold or an End count only while that tenure lasts.
	Tenure *tenureName `json:"tenure,omitempty"`
	// Number counts the tenure's entries. One that was late on a stalled connection gives way to those after it.
	Number int64 `json:"number,omitempty"`
	// AsOf marks a Hold or an End as a restatement of what was true at this offset. It gives way to any later change.
	AsOf *int64 `json:"as_of,omitempty"`
}

type release struct {
	Digest  string `json:"digest"`
	Message string `json:"message"`
	By      string `json:"by"`
}

func (e entry) check() error {
	switch {
	case e.Hold != nil && (!keyhash.IsDigest(e.Hold.Digest) || len(e.Hold.Message) > maxID),
		e.End != "" && !keyhash.IsDigest(e.End):
		return errors.New("it has no valid digest or message ID")
	case e.Hold != nil && !slices.Contains([]State{Suspect, Waiting, Parked, Replayed, Releasing, Unproven}, e.Hold.State):
		return errors.New("its state is unknown")
	case e.Layout != nil && (e.Layout.Partitions < 0 || e.Layout.Partitions > MaxPartitions):
		return fmt.Errorf("it has %d partitions", e.Layout.Partitions)
	case e.Begin != nil && (e.Begin.Index < 0 || e.Begin.Index >= MaxPartitions):
		return fmt.Errorf("it names partition %d", e.Begin.Index)
	}
	return nil
}

func parseEntry(body []byte) (e entry, _ error) {
	if err := json.Unmarshal(body, &e); err != nil {
		return entry{}, err
	}
	return e, e.check()
}

// statement is how fresh the stream's word on one thing is.
type statement struct {
	// at is the table's size when the thing was last stated in full.
	at int64
	// contradicted is set if an outdated entry has followed. Once the stream is trimmed up to that entry, a new reader would believe it.
	contradicted bool
}

type record struct {
	statement
	// hold is nil once the hold has ended.
	hold *Hold
	// version is the offset of the latest change.
	version int64
	// tenure and number are those of the latest change that a tenure has made.
	tenure string
	number int64
}

// table is what the entries up to some offset add up to.
type table struct {
	records      map[string]*record
	held         int
	layout       Layout
	layoutStated statement
	tenures      tenures

	// firstOffset is that of the first entry and offset that of the latest, or both are -1.
	firstOffset, offset int64
	// size is no less than the bytes that the entries take in the broker.
	size int64
	// reviewAt is the size at which something may next be due.
	reviewAt int64
}

func newTable() *table { return &table{records: map[string]*record{}, firstOffset: -1, offset: -1} }

// apply takes the entry at t.offset. It returns the hold that the entry has released, if any.
func (t *table) apply(e entry) (released *Hold) {
	digest, hold := e.End, e.Hold
	if hold != nil {
		bounded := hold.bounded()
		digest, hold = bounded.Digest, &bounded
	}
	switch {
	case e.Begin != nil:
		t.tenures.begin(*e.Begin)
	case digest != "" && t.isLate(e, digest):
		t.overrule(digest)
	case digest != "":
		if t.state(digest, hold, e.AsOf); e.Tenure != nil {
			t.records[digest].tenure, t.records[digest].number = e.Tenure.ID, e.Number
		}
	case e.Release != nil:
		return t.release(*e.Release)
	case e.Layout == nil:
	case e.Layout.Term > t.layout.Term, *e.Layout == t.layout:
		t.layout, t.layoutStated = *e.Layout, statement{at: t.size}
	default:
		t.contradict(&t.layoutStated)
	}
	return nil
}

// isLate reports whether an entry comes after a later tenure has begun, or after a later change of this key in its own.
func (t *table) isLate(e entry, digest string) bool {
	if e.Tenure == nil {
		return false
	}
	r := t.records[digest]
	return t.tenures.shutOut(*e.Tenure) || r != nil && r.tenure == e.Tenure.ID && r.number > e.Number
}

func (t *table) state(digest string, hold *Hold, asOf *int64) {
	version, r := t.offset, t.records[digest]
	if asOf != nil {
		version = min(*asOf, version)
	}
	if r == nil {
		r = &record{version: version}
		t.records[digest] = r
	}
	if version < r.version {
		t.contradict(&r.statement)
		return
	}
	if isHold(r.hold) {
		t.held--
	}
	if isHold(hold) {
		t.held++
	}
	r.statement, r.hold, r.version = statement{at: t.size}, hold, version
}

// overrule leaves a key as it is, and has that restated as of the entry that says otherwise.
func (t *table) overrule(digest string) {
	var hold *Hold
	if r := t.records[digest]; r != nil {
		hold = r.hold
	}
	t.state(digest, hold, nil)
	t.contradict(&t.records[digest].statement)
}

func isHold(h *Hold) bool { return h != nil && h.State != Unproven }

func (t *table) release(order release) *Hold {
	r := t.records[order.Digest]
	if r == nil || r.hold == nil || r.hold.Message != order.Message || r.hold.State == Releasing {
		return nil
	}
	hold := *r.hold
	hold.State, hold.ReleasedBy = Releasing, cmp.Or(order.By, "unknown")
	hold = hold.bounded()
	r.hold, r.version = &hold, t.offset
	return r.hold
}

func (t *table) contradict(s *statement) { s.contradicted, t.reviewAt = true, 0 }

// review returns the entries that must be written so that trimming the stream changes nothing, and forgets holds that ended long ago.
func (t *table) review() (due []entry) {
	if t.size < t.reviewAt {
		return nil
	}
	t.reviewAt = t.size + reviewEvery
	isOld := func(s statement) bool { return t.size-s.at > restateAfter }
	for digest, r := range t.records {
		version := r.version
		switch {
		case r.hold != nil && (r.contradicted || isOld(r.statement)):
			due = append(due, entry{Hold: r.hold, AsOf: &version})
		case r.contradicted:
			due = append(due, entry{End: digest, AsOf: &version})
		case isOld(r.statement):
			delete(t.records, digest)
		}
	}
	if layout := t.layout; layout.Term > 0 && (t.layoutStated.contradicted || isOld(t.layoutStated)) {
		due = append(due, entry{Layout: &layout})
	}
	return due
}

// inherit takes over what only the table of a deleted stream knows, and makes that due.
func (t *table) inherit(old *table) {
	beforeAll := int64(-1)
	for digest, r := range old.records {
		if r.hold != nil && t.records[digest] == nil {
			t.state(digest, r.hold, &beforeAll)
			t.contradict(&t.records[digest].statement)
		}
	}
	if old.layout.Term > t.layout.Term {
		t.layout = old.layout
		t.contradict(&t.layoutStated)
	}
}

func (t *table) hold(digest string) (Hold, bool) {
	if r := t.records[digest]; r != nil && r.hold != nil {
		return *r.hold, true
	}
	return Hold{}, false
}

// holds returns the oldest first.
func (t *table) holds() []Hold {
	holds := make([]Hold, 0, t.held)
	for _, r := range t.records {
		if isHold(r.hold) {
			holds = append(holds, *r.hold)
		}
	}
	slices.SortFunc(holds, func(a, b Hold) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Digest, b.Digest)) })
	return holds
}
