package scheduler

import "iter"

// A job is in up to three lists at once, and has a link for each.
const (
	inLine = iota
	inKey
	inSource
	linkCount
)

type link struct{ previous, next *Job }

// list is a queue of jobs that allocates nothing. Its zero value is an empty list through the inLine links.
type list struct {
	first, last *Job
	through     int
}

// insertAfter puts j behind previous, or at the front if that is nil.
func (l *list) insertAfter(previous, j *Job) {
	next := l.first
	if previous == nil {
		l.first = j
	} else {
		next, previous.links[l.through].next = previous.links[l.through].next, j
	}
	if next == nil {
		l.last = j
	} else {
		next.links[l.through].previous = j
	}
	j.links[l.through] = link{previous, next}
}

func (l *list) remove(j *Job) {
	own := j.links[l.through]
	if own.previous == nil {
		l.first = own.next
	} else {
		own.previous.links[l.through].next = own.next
	}
	if own.next == nil {
		l.last = own.previous
	} else {
		own.next.links[l.through].previous = own.previous
	}
	j.links[l.through] = link{}
}

// all allows the loop to remove the job that it is at.
func (l *list) all() iter.Seq[*Job] {
	return func(yield func(*Job) bool) {
		for j := l.first; j != nil; {
			next := j.links[l.through].next
			if !yield(j) {
				return
			}
			j = next
		}
	}
}
