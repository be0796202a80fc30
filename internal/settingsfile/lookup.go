package settingsfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	ourRoot       = "spillway"
	ourSection    = ourRoot + "."
	queuesSection = ourSection + "queues."
)

var errNotASection = errors.New("expected keys under it, each with a space after its colon")

// isSection reports whether a key that matters can be nested under path.
func (r *reader) isSection(path string) bool {
	path += "."
	if name, ok := strings.CutPrefix(path, ourSection); ok {
		return isAboutQueues(path) || r.hasKeysUnder(name)
	}
	return r.isSpringSection(path)
}

func (r *reader) hasKeysUnder(prefix string) bool {
	return slices.ContainsFunc(r.Keys, func(k Key) bool { return strings.HasPrefix(k.path, prefix) })
}

// keyOf returns the key that an entry sets. It returns nil for an empty section, and for an entry that is somebody else's.
func (r *reader) keyOf(e entry) (*Key, error) {
	root, name, _ := strings.Cut(e.path, ".")
	switch {
	case root == springRoot:
		return r.springKeyOf(e)
	case root != ourRoot && isNear(root, ourRoot):
		return nil, fmt.Errorf("unknown section; did you mean %q?", ourRoot)
	case root != ourRoot:
		return nil, nil
	case isAboutQueues(e.path):
		return r.queueKeyOf(e)
	case r.isSection(e.path):
		return nil, requireEmpty(e)
	}
	if key := find(r.Keys, name); key != nil {
		return key, nil
	}
	if err := explain(r.Keys, name); err != nil {
		return nil, err
	}
	if section, _, _ := strings.Cut(name, "."); isNear(section, "queues") {
		return nil, didYouMean("queues")
	}
	return nil, errors.New("unknown key")
}

// requireEmpty refuses a section that was given a value.
func requireEmpty(section entry) error {
	if section.isEmpty() {
		return nil
	}
	return errNotASection
}

func find(keys []Key, path string) *Key {
	if i := slices.IndexFunc(keys, func(k Key) bool { return k.path == path }); i >= 0 {
		return &keys[i]
	}
	return nil
}

// queueKey splits a key under "spillway.queues" at its last dot. As in Spring, the queue's name may stand in brackets.
var queueKey = regexp.MustCompile(`^[^.]*\.[^.\[]*(?:\.?\[(.+)\]|\.(.+))\.([^.]+)$`)

func isAboutQueues(path string) bool {
	return strings.HasPrefix(path+".", queuesSection) || strings.HasPrefix(path, ourSection+"queues[")
}

// splitQueueKey returns the queue that an entry is about, as it was written, and the canonical key within it.
func splitQueueKey(e entry) (queue, path string) {
	// Longer than any queue's name, and not worth the search.
	const maxLength = 512
	if !isAboutQueues(e.path) || len(e.key) > maxLength {
		return "", ""
	}
	if parts := queueKey.FindStringSubmatch(e.key); parts != nil {
		return parts[1] + parts[2], canonical(parts[3])
	}
	return "", ""
}

func (r *reader) queueKeyOf(e entry) (*Key, error) {
	if e.isEmpty() {
		return nil, nil
	}
	queue, path := splitQueueKey(e)
	keys := r.QueueKeys(queue)
	if key := find(keys, path); key != nil {
		key.name = QueueKeyName(queue, key.name)
		return key, nil
	}
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = key.name
	}
	return nil, fmt.Errorf("expected a queue's name of up to 255 bytes, and under it one of %s", strings.Join(names, ", "))
}

// QueueKeyName returns the name under which [Result.ErrorAt] finds a queue's key.
func QueueKeyName(queue, key string) string { return "queues." + queue + "." + key }

// explain returns an error if the unknown name is a misspelling of a key or section, or would be one at another indentation.
func explain(keys []Key, name string) error {
	if parts := listItem.FindStringSubmatch(name); parts != nil && find(keys, parts[1]) != nil {
		return errors.New("write a list, or in a .properties file number the items in order from [0]")
	}
	for _, key := range keys {
		section, _, _ := strings.Cut(key.name, ".")
		_, leaf, _ := strings.Cut(key.path, ".")
		switch {
		case isNear(name, key.path), name == leaf, name == "retry."+key.path:
			return didYouMean(key.name)
		case isNear(name, section):
			return didYouMean(section)
		}
	}
	return nil
}

func didYouMean(name string) error { return fmt.Errorf("unknown key; did you mean %q?", name) }

func isNear(typed, known string) bool {
	const slips = 2
	return max(len(typed)-len(known), len(known)-len(typed)) <= slips && levenshtein.ComputeDistance(typed, known) <= slips
}

// findStrayKey catches a file of our keys that lacks their section, and would silently give the defaults.
func (r *reader) findStrayKey(entries []entry) error {
	for _, e := range entries {
		// One plain word could as well be the application's own.
		if key := find(r.Keys, e.path); key != nil && strings.Contains(key.name, "-") && !key.everyday {
			return e.wrap(fmt.Errorf("it belongs under %q", ourRoot))
		}
	}
	return nil
}
