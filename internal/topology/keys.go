package topology

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/keyhash"
)

// The suffixes of the queues behind held keys and partitions.
const (
	KeyLogSuffix   = ".keys"
	ReplicasSuffix = ".replicas"
	LockSuffix     = ".lock"
	heldInfix      = ".held."
	// ForwardedSuffixPattern matches the suffix of a partition, or of a held key's queue. It is also fit for a policy's pattern.
	ForwardedSuffixPattern = `\.(?:held\.[0-9a-f]{32}|part\.\d+-of-\d+)`

	// SingleActiveConsumer is the argument with which a queue delivers to one consumer, and keeps the others on standby.
	SingleActiveConsumer = "x-single-active-consumer"
)

const (
	// KeyLogBytes is the size to which the broker trims a list of held keys, a segment at a time.
	KeyLogBytes        = 8 << 20
	keyLogSegmentBytes = 512 << 10

	// maxKeyedName leaves room for the longest name that is made from a work queue's.
	maxKeyedName = maxName - len(heldInfix) - keyhash.DigestLength - len(LockSuffix)
)

// HeldName names the queue in which the later messages of a held key wait.
func HeldName(work, digest string) string { return work + heldInfix + digest }

// ParseHeldName undoes HeldName, and reports false for any other name.
func ParseHeldName(queue string) (work, digest string, ok bool) {
	work, _ = WorkOfForwarded(queue)
	digest, ok = strings.CutPrefix(queue, work+heldInfix)
	return work, digest, ok && work != ""
}

// PartitionName names one of so many partitions, counted from 0.
func PartitionName(work string, index, of int) string {
	return fmt.Sprintf("%s.part.%d-of-%d", work, index, of)
}

var forwardedName = regexp.MustCompile(`^(?s)(.+)` + ForwardedSuffixPattern + `$`)

// WorkOfForwarded returns the work queue of a partition or of a held key's queue, and false for any other name.
func WorkOfForwarded(queue string) (work string, ok bool) {
	if parts := forwardedName.FindStringSubmatch(queue); parts != nil {
		return parts[1], true
	}
	return "", false
}

// beside returns a queue that serves the work queue, and is reached by its name.
func (p *Plan) beside(queue string, arguments amqp.Table) Endpoint {
	return Endpoint{Target: broker.Target{Exchange: p.config.RetryExchange, RoutingKey: queue}, Queue: queue, Work: p.Queue, Arguments: arguments}
}

// consumedBeside is beside for a queue whose messages go to the work queue's handler, and so need the time that it allows.
func (p *Plan) consumedBeside(queue string, arguments amqp.Table) Endpoint {
	const consumerTimeout = "x-consumer-timeout"
	if timeout, set := p.Arguments[consumerTimeout]; set {
		arguments[consumerTimeout] = timeout
	}
	return p.beside(queue, arguments)
}

// KeyLog returns the stream that lists the held keys, and has the number of partitions.
func (p *Plan) KeyLog() Endpoint {
	return p.beside(p.Queue+KeyLogSuffix, amqp.Table{
		QueueType: Stream, "x-max-length-bytes": int64(KeyLogBytes), "x-stream-max-segment-size-bytes": int64(keyLogSegmentBytes),
	})
}

// Held returns the queue of a held key's later messages. It comes and goes with the hold, so no repair knows of it: see [Declarer.DeclareHeld].
func (p *Plan) Held(digest string) Endpoint {
	return p.consumedBeside(HeldName(p.Queue, digest), amqp.Table{
		QueueType: Quorum, DeliveryLimit: outOfReach, SingleActiveConsumer: true, "x-overflow": "reject-publish",
	})
}

// Partition returns one of so many partitions. It is of the work queue's type.
func (p *Plan) Partition(index, of int) Endpoint {
	arguments := amqp.Table{QueueType: Classic, SingleActiveConsumer: true, "x-overflow": "reject-publish"}
	if p.IsQuorum() {
		arguments[QueueType], arguments[DeliveryLimit] = Quorum, outOfReach
	}
	return p.consumedBeside(PartitionName(p.Queue, index, of), arguments)
}

// Replicas returns the queue that stays empty, and whose consumers are the replicas that share the partitions.
func (p *Plan) Replicas() Endpoint {
	e := Endpoint{Queue: p.Queue + ReplicasSuffix, Work: p.Queue, Arguments: amqp.Table{QueueType: Classic}}
	if p.IsQuorum() {
		e.Arguments[QueueType] = Quorum
	}
	return e
}

// IsQuorum reports whether the queue is known to be a quorum queue.
func (p *Plan) IsQuorum() bool { return p.quorum.Load() }

// UsesKeyLog reports whether the settings ask for held keys or partitions.
func (w Work) UsesKeyLog() bool { return w.HoldKeys > 0 || w.Partitions > 0 }

// keyQueues lists what held keys and partitions need from the start.
func (p *Plan) keyQueues() []Endpoint {
	switch {
	case p.Partitions > 0:
		return []Endpoint{p.KeyLog(), p.Replicas()}
	case p.HoldKeys > 0:
		return []Endpoint{p.KeyLog()}
	}
	return nil
}

// AllPartitions lists so many partitions.
func (p *Plan) AllPartitions(count int) []Endpoint {
	partitions := make([]Endpoint, count)
	for i := range partitions {
		partitions[i] = p.Partition(i, count)
	}
	return partitions
}

// CheckKeys returns why the work queue can have neither held keys nor partitions, if the settings ask for those.
func (p *Plan) CheckKeys(temporary bool) error {
	var problem error
	switch {
	case !p.UsesKeyLog():
		return nil
	case len(p.Queue) > maxKeyedName:
		problem = fmt.Errorf("its name is longer than %d bytes", maxKeyedName)
	case p.IsStream():
		problem = errors.New("it is a stream, whose messages cannot be moved")
	case temporary:
		problem = errors.New("it is exclusive or deletes itself, which would strand the messages that were moved from it")
	case p.IsQuorum() && p.Arguments["x-expires"] != nil:
		problem = errors.New("it is a quorum queue with x-expires, and could expire with its messages while no replica consumes it")
	default:
		return nil
	}
	return fmt.Errorf("queue %q can have neither hold-keys nor partitions, since %w; set them under queues.<name> for the other queues", p.Queue, problem)
}

// DeclareHeld declares the queue of a held key, also with topology.declare off: nobody can know its name in advance.
func (d *Declarer) DeclareHeld(ctx context.Context, e Endpoint) error {
	// The exchange is there already, and this user may have no right to declare it.
	err := d.checkNotCaught(e)
	if err == nil {
		err = d.declareQueue(ctx, e)
	}
	if err == nil && e.Exchange != "" {
		err = d.ask(ctx, e.bind)
	}
	if err != nil {
		return fmt.Errorf("cannot declare queue %q: %w", e.Queue, err)
	}
	return nil
}

// Provide declares or checks queues that Prepare could not know of, and has them repaired until Forget.
func (d *Declarer) Provide(ctx context.Context, endpoints ...Endpoint) error {
	return d.provide(ctx, WorkQueue{}, endpoints...)
}

// Forget ends the repair of queues that are about to be deleted. It waits for a repair that is under way.
func (d *Declarer) Forget(endpoints ...Endpoint) {
	release, _ := d.takeTurn(context.Background()) // Only a context can make that fail.
	defer release()
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, e := range endpoints {
		delete(d.endpoints, e.id())
	}
}

// MayDeclare is the setting topology.declare.
func (d *Declarer) MayDeclare() bool { return d.mayDeclare }
