package settingsfile

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/text"
)

// Key is one key of a settings file, bound to the field that it sets.
type Key struct {
	// name is in kebab case, without "spillway.", and path is its canonical form.
	name, path         string
	inSpring, everyday bool
	// field identifies the setting, since two keys can set the same one.
	field any
	// set returns the value as it was understood.
	set func(*yaml.Node) (string, error)
}

// InSpring marks a key that Spring's listeners have too.
func (k Key) InSpring() Key {
	k.inSpring = true
	return k
}

// Everyday marks a key whose name an application may well use for a setting of its own.
// Outside "spillway", it is not taken for a misplaced key.
func (k Key) Everyday() Key {
	k.everyday = true
	return k
}

// Scalar is a key with a single value.
func Scalar[T any](name string, field *T, parse func(string) (T, error)) Key {
	return Key{name: name, path: canonical(name), field: field, set: func(node *yaml.Node) (string, error) {
		value, err := scalarOf(node)
		if err != nil {
			return "", err
		}
		*field, err = parseValue(value, parse)
		return fmt.Sprint(*field), err
	}}
}

// List is a key with up to limit values: a list or, as in Spring, one value with commas.
func List[T any](name string, field *[]T, limit int, parse func(string) (T, error)) Key {
	return Key{name: name, path: canonical(name), field: field, set: func(node *yaml.Node) (string, error) {
		*field = nil
		for _, item := range itemsOf(node) {
			if item = resolve(item); isEmpty(item) {
				continue
			}
			values, err := scalarOf(item)
			if err != nil {
				return "", err
			}
			for value := range strings.FieldsFuncSeq(values, func(r rune) bool { return r == ',' }) {
				parsed, err := parseValue(strings.TrimSpace(value), parse)
				if err != nil {
					return "", err
				}
				if *field = append(*field, parsed); len(*field) > limit {
					return "", fmt.Errorf("it has more than %d items", limit)
				}
			}
		}
		return fmt.Sprint(*field), nil
	}}
}

func scalarOf(node *yaml.Node) (string, error) {
	value := strings.TrimSpace(node.Value)
	switch {
	case node.Kind != yaml.ScalarNode:
		return "", errors.New(`expected a single value (a name that starts with "{" needs quotes)`)
	case strings.Contains(value, "${") || strings.Contains(value, "#{") || strings.Contains(value, "$("):
		return "", errors.New("placeholders are not resolved: write the value itself, or expand the file first")
	}
	return value, nil
}

func parseValue[T any](value string, parse func(string) (T, error)) (T, error) {
	parsed, err := parse(value)
	if err != nil {
		return parsed, fmt.Errorf("expected %w, not %q", err, text.Refused(value))
	}
	return parsed, nil
}
