package console

import (
	"cmp"
	"net/http"
	"time"

	"github.com/spillway/spillway/doctor"
)

// previewedFaults is how many the overview has room for.
const previewedFaults = 3

// checkup is the doctor's report, or why there is none.
type checkup struct {
	doctor.Report
	Err error
	At  time.Time
}

// fault is a finding, with all the queues that have it.
type fault struct {
	doctor.Finding
	Queues []string
}

// Faults has the gravest first.
func (c checkup) Faults() (faults []fault) {
	places := map[doctor.Finding]int{}
	for _, f := range c.Findings {
		alike := doctor.Finding{Severity: f.Severity, Cause: f.Cause, Cost: f.Cost, Mend: f.Mend}
		at, known := places[alike]
		if !known {
			at, places[alike] = len(faults), len(faults)
			faults = append(faults, fault{Finding: alike})
		}
		faults[at].Queues = append(faults[at].Queues, cmp.Or(f.Queue, "the virtual host"))
	}
	return faults
}

// Gravest is the first of Faults.
func (c checkup) Gravest() []fault {
	faults := c.Faults()
	return faults[:min(len(faults), previewedFaults)]
}

// doctorView is what a page shows of the doctor.
type doctorView struct {
	// HasDoctor is set if there is a management URL.
	HasDoctor bool
	// Checkup is nil until the broker has answered.
	Checkup *checkup
	// IsChecking is set from a person's request for a check until its answer.
	IsChecking bool
}

func (c *Console) viewDoctor() (v doctorView) {
	if v.HasDoctor = c.config.ManagementURL != ""; v.HasDoctor {
		v.IsChecking = c.monitor.checkup.isOutdated()
		v.Checkup = ifKnown(c.monitor.checkup.get())
	}
	return v
}

func (c *Console) showDoctor(r *request) error {
	p, v := c.newPage(r, "Doctor"), c.viewDoctor()
	p.Content, p.Poll = v, idlePoll
	if v.HasDoctor && (v.Checkup == nil || v.IsChecking) {
		p.Poll, p.Waits = busyPoll, true
	}
	return render(r.w, http.StatusOK, "doctor", p)
}

func (c *Console) checkAgain(r *request) error {
	c.monitor.checkup.outdate()
	return r.redirect("doctor")
}
