package settingsfile

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/text"
)

// entry is one key of a file and its value, in either format.
type entry struct {
	// key is as it was written, with dots for the nesting, and path is its canonical form.
	key, path string
	line      int
	// value is never an alias. It is a mapping only outside the sections that are read.
	value *yaml.Node
}

func newEntry(key string, line int, value *yaml.Node) entry {
	return entry{key: key, path: canonical(key), line: line, value: value}
}

func (e entry) String() string { return fmt.Sprintf("%s in line %d", e.printableKey(), e.line) }

func (e entry) wrap(err error) error {
	return fmt.Errorf("line %d: %s: %w", e.line, e.printableKey(), err)
}

func (e entry) printableKey() string { return text.Line(e.key, 120) }

// isEmpty reports whether the key has no value, which leaves it unset.
func (e entry) isEmpty() bool { return isEmpty(e.value) }

func isEmpty(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && (node.Tag == "!!null" || node.Value == "")
}

var caseMarks = strings.NewReplacer("-", "", "_", "")

// canonical returns the spelling that a key's kebab, camel and snake case share.
func canonical(key string) string { return caseMarks.Replace(strings.ToLower(strings.TrimSpace(key))) }

// budget bounds the work that a file can cause. YAML's aliases can make a small file stand for an enormous one.
type budget struct{ spent int }

const (
	// Work is counted in bytes of keys and values, with aliases expanded, plus itemCost for each of them.
	maxWork  = 8 * MaxSize
	itemCost = 16
)

var errTooMuchWork = errors.New("the file has too many keys, or its aliases refer to themselves or expand too far")

func (b *budget) spend(size int) error {
	if b.spent += itemCost + size; b.spent > maxWork {
		return errTooMuchWork
	}
	return nil
}
