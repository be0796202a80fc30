package consumer

// A handler runs only while its delivery has a place: one of the subscription's slots and, under the crash limit,
// a share of the gate. A suspect's place is the whole gate. No delivery keeps its place while it waits.

// Idle gives up the place. The worker stays with the delivery, and so takes no other.
func (d *delivery) Idle() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.vacate()
}

// Yield also starts a new worker, while this delivery's waits for its verdict.
func (d *delivery) Yield() {
	d.mu.Lock()
	defer d.mu.Unlock()
	// Another handler's crash would be charged to a suspect that is unsettled.
	if d.suspect || d.ended {
		return
	}
	d.vacate()
	if !d.replaced {
		d.replaced = true
		d.session.spawn(d.session.work)
	}
}

// Resume waits for a place, unless the delivery has one or has been acked before it reached the pipeline.
func (d *delivery) Resume() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.placed || d.ended {
		return true
	}
	d.placed = d.occupy()
	return d.placed
}

func (d *delivery) occupy() bool {
	n := d.session
	if d.suspect {
		return n.CrashLimit.Gate.enter(n.intake, alone) == nil
	}
	select {
	case n.slots <- struct{}{}:
	default:
		select {
		case n.slots <- struct{}{}:
		case <-d.Stopping:
			return false
		}
	}
	if n.intake.Err() != nil || n.CrashLimit != nil && n.CrashLimit.Gate.enter(n.intake, shared) != nil {
		<-n.slots
		return false
	}
	return true
}

func (d *delivery) vacate() {
	n := d.session
	switch {
	case !d.placed:
	case d.suspect:
		n.CrashLimit.Gate.leave(alone)
	case n.CrashLimit != nil:
		n.CrashLimit.Gate.leave(shared)
		<-n.slots
	default:
		<-n.slots
	}
	d.placed = false
	if n.shrinking.Load() {
		n.announceSize()
	}
}
