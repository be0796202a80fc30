// Package settingsfile reads a YAML or .properties file as Spring Boot does, and sets the fields that its keys name.
// Nesting and dots mean the same, and so do kebab, camel and snake case.
package settingsfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most bytes that a file may have.
const MaxSize = 1 << 20

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// A source tree's application.yml has Maven's @name@, which is not YAML until the build has replaced it.
	mavenPlaceholder = regexp.MustCompile(`@([\w.-]+)@`)
)

// Schema lists the keys that a file may have under "spillway".
type Schema struct {
	Keys []Key
	// QueueKeys returns the keys under "queues.<queue>", bound to the same fields each time that it gets the same queue.
	QueueKeys func(queue string) []Key
}

// Result says where the settings came from, and what was left out.
type Result struct {
	// Ignored names the keys of Spring's listeners that have no effect, each with its line.
	Ignored []string

	byName map[string]entry
}

// ErrorAt puts the line and spelling of the named key before err. It returns nil if the file did not give that key.
func (r Result) ErrorAt(name string, err error) error {
	if e, ok := r.byName[name]; ok {
		return e.wrap(err)
	}
	return nil
}

// Read sets the fields of the keys that file gives. An error names the key and its line.
func Read(file []byte, schema Schema) (Result, error) {
	r := reader{Schema: schema, result: Result{byName: map[string]entry{}}, byField: map[any]givenValue{}}
	documents, err := r.readDocuments(file)
	if err != nil {
		return Result{}, err
	}
	if err := r.chooseListener(documents); err != nil {
		return Result{}, err
	}
	for _, entries := range documents {
		if err := r.apply(entries); err != nil {
			return Result{}, err
		}
	}
	entries := slices.Concat(documents...)
	if err := r.findUnchosenListener(entries); err != nil {
		return Result{}, err
	}
	if len(r.byField) == 0 {
		return r.result, r.findStrayKey(entries)
	}
	return r.result, nil
}

type reader struct {
	Schema
	budget budget
	// listener is the type of Spring listener whose keys count.
	listener string
	byField  map[any]givenValue
	result   Result
}

type givenValue struct {
	entry entry
	value string
}

func (r *reader) readDocuments(file []byte) ([][]entry, error) {
	if len(file) > MaxSize {
		return nil, fmt.Errorf("the file has %d bytes, and the limit is 1 MiB", len(file))
	}
	file, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), file)
	if err != nil {
		return nil, err
	}
	content := mavenPlaceholder.ReplaceAllString(lineEnds.Replace(string(file)), "$$($1)")
	if propertiesFile.MatchString(content) {
		return r.readProperties(content)
	}
	return r.readYAML(content)
}

// apply sets the fields that one document gives.
func (r *reader) apply(entries []entry) error {
	profileErr := refuseProfile(entries)
	for _, e := range entries {
		key, err := r.keyOf(e)
		switch {
		case errors.Is(err, errIgnored):
			err = r.ignore(e)
		case key == nil || e.isEmpty():
		case profileErr != nil:
			err = profileErr
		default:
			err = r.set(key, e)
		}
		if err != nil {
			return e.wrap(err)
		}
	}
	return nil
}

func (r *reader) ignore(e entry) error {
	// Such a key has been compared with every known one, in search of a misspelling.
	const searchCost = 1024
	if !e.isEmpty() {
		r.result.Ignored = append(r.result.Ignored, e.String())
	}
	return r.budget.spend(searchCost)
}

func (r *reader) set(key *Key, e entry) error {
	if err := r.spendOnValue(e.value); err != nil {
		return err
	}
	value, err := key.set(e.value)
	if err != nil {
		return err
	}
	if earlier, ok := r.byField[key.field]; ok && earlier.value != value {
		return fmt.Errorf("%s gives this setting another value", earlier.entry)
	}
	r.byField[key.field] = givenValue{e, value}
	r.result.byName[key.name] = e
	return nil
}

func (r *reader) spendOnValue(value *yaml.Node) error {
	for _, item := range itemsOf(value) {
		if err := r.budget.spend(len(resolve(item).Value)); err != nil {
			return err
		}
	}
	return nil
}
