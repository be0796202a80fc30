package settingsfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxDepth = 32

var (
	// The parser takes a password that starts with * for an alias, and quotes it.
	quotedAnchor = regexp.MustCompile(`anchor '.*'`)
	plainer      = strings.NewReplacer("found character that cannot start any token", "found a tab in the indentation, or text that starts with ` @ or % and has no quotes")
)

// readYAML returns the entries of each document. Nesting and dots mean the same.
func (r *reader) readYAML(content string) (documents [][]entry, _ error) {
	decoder := yaml.NewDecoder(strings.NewReader(content))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, errors.New(plainer.Replace(quotedAnchor.ReplaceAllString(err.Error(), "anchor")))
		}
		root := resolve(document.Content[0])
		if root.Kind != yaml.MappingNode && root.Tag != "!!null" {
			return nil, fmt.Errorf(`line %d: expected keys and values, as in "spillway:" or "spillway.prefetch=10"`, root.Line)
		}
		entries, err := r.flatten("", root, 0)
		if err != nil {
			return nil, err
		}
		documents = append(documents, entries)
	}
}

// flatten lists the keys of a mapping, and of the sections within it.
func (r *reader) flatten(prefix string, mapping *yaml.Node, depth int) (entries []entry, _ error) {
	if depth >= maxDepth {
		return nil, errTooMuchWork
	}
	var merges []*yaml.Node
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		name, value := resolve(mapping.Content[i]), resolve(mapping.Content[i+1])
		if err := r.budget.spend(len(prefix) + len(name.Value)); err != nil {
			return nil, err
		}
		switch e := newEntry(prefix+name.Value, mapping.Content[i].Line, value); {
		case name.Tag == "!!merge":
			merges = append(merges, value)
		case value.Kind == yaml.MappingNode && r.isSection(e.path):
			nested, err := r.flatten(e.key+".", value, depth+1)
			if err != nil {
				return nil, err
			}
			entries = append(entries, nested...)
		default:
			entries = append(entries, e)
		}
	}
	if len(merges) == 0 {
		return entries, nil
	}
	return r.merge(prefix, entries, merges, depth)
}

// merge adds to entries those of the "<<" values that neither they nor an earlier merge override.
func (r *reader) merge(prefix string, entries []entry, merges []*yaml.Node, depth int) ([]entry, error) {
	// The path alone would confuse queues whose names differ only in case or dashes.
	type identity struct{ path, queue string }
	identify := func(e entry) identity {
		queue, _ := splitQueueKey(e)
		return identity{e.path, queue}
	}
	taken := map[identity]bool{}
	marked := 0
	for _, merge := range merges {
		for _, mapping := range itemsOf(merge) {
			if err := r.budget.spend(0); err != nil {
				return nil, err
			}
			for ; marked < len(entries); marked++ {
				taken[identify(entries[marked])] = true
			}
			merged, err := r.flatten(prefix, resolve(mapping), depth+1)
			if err != nil {
				return nil, err
			}
			for _, e := range merged {
				if err := r.budget.spend(0); err != nil {
					return nil, err
				}
				if !taken[identify(e)] {
					entries = append(entries, e)
				}
			}
		}
	}
	return entries, nil
}

// itemsOf returns the items of a list, and any other value as a list of one.
func itemsOf(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

// resolve follows an alias.
func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
