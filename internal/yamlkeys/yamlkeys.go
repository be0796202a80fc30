// Package yamlkeys reads a YAML file as Spring Boot does: as a flat list of keys, in which nesting
// and dots mean the same, and so do kebab, camel and snake case.
package yamlkeys

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSteps bounds the work that aliases can make of a small file.
const maxSteps = 500_000

var (
	// A source tree's application.yml has Maven's @name@, which is not YAML until the build has replaced it.
	mavenPlaceholder = regexp.MustCompile(`@([\w.-]+)@`)
	// The parser takes a password that starts with * for an alias, and quotes it.
	quotedAnchor = regexp.MustCompile(`anchor '.*'`)
	plainer      = strings.NewReplacer("found character that cannot start any token", "found a tab in the indentation, or text that starts with ` @ or % and has no quotes")
	caseMarks    = strings.NewReplacer("-", "", "_", "")
)

// Entry is one key and its value.
type Entry struct {
	// Key is as it was written, with dots for the nesting, and Path its Canonical form.
	Key, Path string
	Line      int
	// Value is not an alias. It is a mapping only where Read was told not to enter it.
	Value *yaml.Node
}

// Canonical returns the spelling that all forms of a key share.
func Canonical(key string) string { return caseMarks.Replace(strings.ToLower(strings.TrimSpace(key))) }

// Read returns the entries of each document. It enters only the mappings whose Path enter accepts.
func Read(file []byte, enter func(path string) bool) ([][]Entry, error) {
	file, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), file)
	if err != nil {
		return nil, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(mavenPlaceholder.ReplaceAll(file, []byte("$$($1)"))))
	w := walker{enter: enter}
	var documents [][]Entry
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, errors.New(plainer.Replace(quotedAnchor.ReplaceAllString(err.Error(), "anchor")))
		}
		root := Resolve(document.Content[0])
		if root.Kind != yaml.MappingNode && !IsNull(root) {
			return nil, fmt.Errorf("line %d: expected YAML keys and values, as in \"spillway:\"", root.Line)
		}
		entries := w.flatten("", root)
		if w.steps > maxSteps {
			return nil, errors.New("the file's aliases refer to themselves, or expand too far")
		}
		documents = append(documents, entries)
	}
}

// Resolve follows an alias.
func Resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// IsNull reports whether a key was left without a value.
func IsNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

type walker struct {
	enter        func(path string) bool
	steps, depth int
}

func (w *walker) flatten(prefix string, mapping *yaml.Node) []Entry {
	const maxDepth = 32
	if w.depth++; w.depth > maxDepth {
		w.steps = maxSteps + 1
	}
	defer func() { w.depth-- }()

	var entries []Entry
	var merges []*yaml.Node
	for i := 0; i+1 < len(mapping.Content) && w.steps <= maxSteps; i += 2 {
		w.steps++
		name, value := Resolve(mapping.Content[i]), Resolve(mapping.Content[i+1])
		key := prefix + name.Value
		switch path := Canonical(key); {
		case name.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merges = append(merges, value.Content...)
		case name.Tag == "!!merge":
			merges = append(merges, value)
		case value.Kind == yaml.MappingNode && w.enter(path):
			entries = append(entries, w.flatten(key+".", value)...)
		default:
			entries = append(entries, Entry{Key: key, Path: path, Line: mapping.Content[i].Line, Value: value})
		}
	}
	return w.merge(prefix, entries, merges)
}

// merge adds the entries of "<<" that entries does not override.
func (w *walker) merge(prefix string, entries []Entry, merges []*yaml.Node) []Entry {
	for _, merged := range merges {
		if w.steps += 1 + len(entries); w.steps > maxSteps {
			break
		}
		taken := make(map[string]bool, len(entries))
		for _, entry := range entries {
			taken[entry.Path] = true
		}
		for _, entry := range w.flatten(prefix, Resolve(merged)) {
			if !taken[entry.Path] {
				entries = append(entries, entry)
			}
		}
	}
	return entries
}
