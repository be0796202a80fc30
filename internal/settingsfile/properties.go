package settingsfile

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/magiconair/properties"
	"go.yaml.in/yaml/v3"
)

var (
	// propertiesFile matches a file whose first key is followed by "=".
	propertiesFile = regexp.MustCompile(`\A(?:\s|[#!].*\n)*[\w.\[\]/-]+[ \t]*=`)
	// propertyLine matches a comment, or a line together with those that a backslash joins to it.
	propertyLine = regexp.MustCompile(`(?m)^[ \t\f]*[#!].*|^(?:[^\\\n]|\\(?s:.)?)+`)
	// listItem matches a key such as "addresses[0]".
	listItem = regexp.MustCompile(`^(.+)\[(\d+)\]$`)
)

// readProperties returns the entries of each document of a .properties file.
// The library gets one property at a time, since it reports neither line numbers nor repeated keys.
func (r *reader) readProperties(content string) (documents [][]entry, _ error) {
	var entries []entry
	line, counted := 1, 0
	for _, span := range propertyLine.FindAllStringIndex(content, -1) {
		line, counted = line+strings.Count(content[counted:span[0]], "\n"), span[0]
		switch property := strings.TrimSpace(content[span[0]:span[1]]); {
		case property == "#---" || property == "!---":
			documents, entries = append(documents, joinListItems(entries)), nil
		case property == "" || property[0] == '#' || property[0] == '!':
		default:
			e, err := r.readProperty(property, line)
			if err != nil {
				return nil, fmt.Errorf("line %d: %w", line, err)
			}
			entries = append(entries, e)
		}
	}
	return append(documents, joinListItems(entries)), nil
}

func (r *reader) readProperty(property string, line int) (entry, error) {
	// Each call of the library costs a goroutine.
	const callCost = 128
	if err := r.budget.spend(callCost); err != nil {
		return entry{}, err
	}
	if property[0] == '=' || property[0] == ':' {
		return entry{}, errors.New("the key is missing")
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(property + "\n"))
	if err != nil || parsed.Len() != 1 {
		return entry{}, errors.New(`a backslash starts no valid escape; write \\ for a backslash`)
	}
	key := parsed.Keys()[0]
	value, _ := parsed.Get(key)
	e := newEntry(key, line, &yaml.Node{Kind: yaml.ScalarNode, Value: value})
	if strings.HasSuffix(property, ":") && e.isEmpty() && r.isSection(e.path) {
		return entry{}, errors.New("this is YAML, but the file begins as a .properties file, with key=value")
	}
	return e, nil
}

// joinListItems makes one list of "key[0]", "key[1]" and so on. An item that is out of turn stays as it is.
func joinListItems(entries []entry) (joined []entry) {
	lists := map[string]*yaml.Node{}
	for _, e := range entries {
		parts := listItem.FindStringSubmatch(e.key)
		if parts == nil {
			joined = append(joined, e)
			continue
		}
		key, index := parts[1], parts[2]
		switch list := lists[canonical(key)]; {
		case index == "0":
			list = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{e.value}}
			lists[canonical(key)] = list
			joined = append(joined, newEntry(key, e.line, list))
		case list != nil && index == strconv.Itoa(len(list.Content)):
			list.Content = append(list.Content, e.value)
		default:
			joined = append(joined, e)
		}
	}
	return joined
}
