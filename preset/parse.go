package preset

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/yamlkeys"
)

const (
	maxSettingsFile = 1 << 20

	ourSection    = "spillway."
	springSection = "spring.rabbitmq.listener.simple."
	// Spring Boot applies a document only under the conditions in these.
	activationSection = "spring.config.activate."
	oldActivationKey  = "spring.profiles"
)

// ParseSettings reads settings from a YAML file of up to 1 MiB, such as a whole Spring application.yml.
//
// It takes the keys under "spillway", and those that Spring has under "spring.rabbitmq.listener.simple" too.
// They may be nested or dotted, in kebab, camel or snake case. A key that is left out keeps
// the value of DefaultSettings, and other sections are ignored. An error names the key and its line.
func ParseSettings(yaml []byte) (Settings, error) {
	if len(yaml) > maxSettingsFile {
		return Settings{}, fmt.Errorf("invalid settings: the file has %d bytes, and the limit is 1 MiB", len(yaml))
	}
	p := settingsParser{settings: DefaultSettings(), given: map[any]givenValue{}}
	p.keys = keysOf(&p.settings)
	if err := p.parse(yaml); err != nil {
		return Settings{}, fmt.Errorf("invalid settings: %w", err)
	}
	return p.settings, nil
}

type settingsParser struct {
	settings Settings
	keys     []key
	given    map[any]givenValue
}

type givenValue struct {
	entry yamlkeys.Entry
	value string
}

func errorAt(entry yamlkeys.Entry, err error) error {
	return fmt.Errorf("line %d: %s: %w", entry.Line, text.Line(entry.Key, 120), err)
}

func (p *settingsParser) parse(file []byte) error {
	documents, err := yamlkeys.Read(file, p.isSection)
	if err != nil {
		return err
	}
	for _, entries := range documents {
		condition := slices.IndexFunc(entries, func(entry yamlkeys.Entry) bool {
			return strings.HasPrefix(entry.Path, activationSection) ||
				entry.Path == oldActivationKey && entry.Value.Kind != yaml.MappingNode
		})
		for _, entry := range entries {
			k, err := p.keyOf(entry)
			switch {
			case k != nil && condition >= 0:
				err = fmt.Errorf("profiles are not supported, and this depends on the one in line %d", entries[condition].Line)
			case k != nil:
				err = p.set(k, entry)
			}
			if err != nil {
				return errorAt(entry, err)
			}
		}
	}
	if len(p.given) == 0 {
		return p.findStrayKey(slices.Concat(documents...))
	}
	return p.checkRanges()
}

// isSection reports whether a key that matters can be nested under path.
func (p *settingsParser) isSection(path string) bool {
	path += "."
	if strings.HasPrefix(springSection, path) || strings.HasPrefix(activationSection, path) || path == ourSection {
		return true
	}
	name, _, ok := withinSection(path)
	return ok && slices.ContainsFunc(p.keys, func(k key) bool { return strings.HasPrefix(yamlkeys.Canonical(k.name), name) })
}

func withinSection(path string) (name string, spring, ok bool) {
	if name, ok = strings.CutPrefix(path, springSection); ok {
		return name, true, true
	}
	name, ok = strings.CutPrefix(path, ourSection)
	return name, false, ok
}

// keyOf returns nil for an entry that is somebody else's.
func (p *settingsParser) keyOf(entry yamlkeys.Entry) (*key, error) {
	name, spring, ok := withinSection(entry.Path)
	root, _, _ := strings.Cut(entry.Path, ".")
	switch {
	case (ok || root == "spillway" || entry.Path+"." == springSection) && p.isSection(entry.Path):
		if yamlkeys.IsNull(entry.Value) {
			return nil, nil
		}
		return nil, errors.New("expected keys under it, each with a space after its colon")
	case !ok && isNear(root, "spillway"):
		return nil, errors.New(`unknown section; did you mean "spillway"?`)
	case !ok:
		return nil, nil
	}

	if i := slices.IndexFunc(p.keys, func(k key) bool { return yamlkeys.Canonical(k.name) == name }); i >= 0 {
		if spring && !p.keys[i].inSpring {
			return nil, errors.New(`Spring has no such key; put it under "spillway"`) //nolint:staticcheck // A name.
		}
		return &p.keys[i], nil
	}
	if meant := p.nearest(name); meant != "" {
		return nil, fmt.Errorf("unknown key; did you mean %q?", meant)
	}
	// Spring has keys that mean nothing here.
	if spring {
		return nil, nil
	}
	return nil, errors.New("unknown key")
}

// nearest finds the key or section that name is a misspelling of, or that it would be at another indentation.
func (p *settingsParser) nearest(name string) string {
	for _, k := range p.keys {
		section, leaf, _ := strings.Cut(k.name, ".")
		switch {
		case isNear(name, yamlkeys.Canonical(k.name)), name == yamlkeys.Canonical(leaf), name == "retry."+yamlkeys.Canonical(k.name):
			return k.name
		case isNear(name, section):
			return section
		}
	}
	return ""
}

func isNear(typed, known string) bool {
	const slips = 2
	return len(typed) <= len(known)+slips && levenshtein.ComputeDistance(typed, known) <= slips
}

func (p *settingsParser) set(k *key, entry yamlkeys.Entry) error {
	value, err := k.set(entry.Value)
	if err != nil {
		return err
	}
	if earlier, ok := p.given[k.field]; ok && earlier.value != value {
		return fmt.Errorf("%s in line %d gives this setting another value", text.Line(earlier.entry.Key, 120), earlier.entry.Line)
	}
	p.given[k.field] = givenValue{entry, value}
	return nil
}

// findStrayKey catches a file of our keys that lacks their section, and would silently give the defaults.
func (p *settingsParser) findStrayKey(entries []yamlkeys.Entry) error {
	for _, entry := range entries {
		if slices.ContainsFunc(p.keys, func(k key) bool {
			// One plain word could as well be the application's own.
			return strings.Contains(k.name, "-") && yamlkeys.Canonical(k.name) == entry.Path
		}) {
			return errorAt(entry, errors.New(`it belongs under "spillway"`))
		}
	}
	return nil
}

func (p *settingsParser) checkRanges() error {
	problems := p.settings.problems()
	if len(problems) == 0 {
		return nil
	}
	problem := problems[0]
	if given, ok := p.givenFor(problem.key); ok {
		return errorAt(given.entry, errors.New(problem.problem))
	}
	if given, ok := p.givenFor(problem.because); ok {
		return errorAt(given.entry, fmt.Errorf("with this, %s %s", problem.key, problem.problem))
	}
	return problem
}

func (p *settingsParser) givenFor(name string) (givenValue, bool) {
	for _, k := range p.keys {
		if given, ok := p.given[k.field]; ok && k.name == name {
			return given, true
		}
	}
	return givenValue{}, false
}
