package topology

import (
	"fmt"
	"regexp"
	"time"
)

// QueuePlaceholder stands for the work queue in a Destination.
const QueuePlaceholder = "{queue}"

// What serves a work queue has that queue's name and a suffix.
const (
	SideSuffix = ".suspects"
	// WaitSuffixPattern matches the suffix of any wait queue. It is also fit for a policy's pattern.
	WaitSuffixPattern = `\.wait\.(\d+(?:ms|s|m|h))(\.keyed)?(\.high)?`
)

var waitNamePattern = regexp.MustCompile(`^(?s)(.+)` + WaitSuffixPattern + `$`)

// ReturnExchange names the fanout exchange that takes a message back to a work queue under any routing key.
func ReturnExchange(work string) string { return work + ".return" }

// WaitName is what the name of a wait queue says.
type WaitName struct {
	Work                string
	Delay               time.Duration
	Keyed, HighPriority bool
}

// ParseWaitName reports false for a name that is not a wait queue's.
func ParseWaitName(queue string) (WaitName, bool) {
	parts := waitNamePattern.FindStringSubmatch(queue)
	if parts == nil {
		return WaitName{}, false
	}
	delay, err := time.ParseDuration(parts[2])
	return WaitName{Work: parts[1], Delay: delay, Keyed: parts[3] != "", HighPriority: parts[4] != ""}, err == nil
}

func (n WaitName) String() string {
	name := n.Work + ".wait." + spell(n.Delay)
	if n.Keyed {
		name += ".keyed"
	}
	if n.HighPriority {
		name += ".high"
	}
	return name
}

// DelayOf returns the delay of one of a work queue's wait queues, and 0 for any other queue.
func DelayOf(queue, work string) time.Duration {
	if name, ok := ParseWaitName(queue); ok && name.Work == work {
		return name.Delay
	}
	return 0
}

// spell writes d in the largest unit that divides it.
func spell(d time.Duration) string {
	switch {
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d%time.Second == 0:
		return fmt.Sprintf("%ds", d/time.Second)
	}
	return fmt.Sprintf("%dms", d.Milliseconds())
}
