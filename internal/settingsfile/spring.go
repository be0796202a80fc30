package settingsfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	springRoot      = "spring"
	rabbitSection   = "spring.rabbitmq."
	listenerSection = rabbitSection + "listener."
	listenerTypeKey = listenerSection + "type"

	// Spring Boot applies a document only under the conditions in these.
	activationSection = "spring.config.activate."
	oldActivationKey  = "spring.profiles"
)

// Spring has a section for each type of listener, and uses the one that listenerTypeKey names.
const simpleListener, directListener, streamListener = "simple", "direct", "stream"

var listenerTypes = []string{simpleListener, directListener, streamListener}

// errIgnored marks a listener key that has no effect. It is reported, but the file still loads.
var errIgnored = errors.New("ignored")

// isSpringSection takes a path that ends in a dot.
func (r *reader) isSpringSection(path string) bool {
	if within, ok := strings.CutPrefix(path, listenerSection); ok && within != "" {
		listener, name, _ := strings.Cut(within, ".")
		return slices.Contains(listenerTypes, listener) && r.hasKeysUnder(name)
	}
	return strings.HasPrefix(listenerSection, path) || strings.HasPrefix(activationSection, path)
}

// refuseProfile returns an error if a document applies only under some profile.
func refuseProfile(entries []entry) error {
	for _, e := range entries {
		if strings.HasPrefix(e.path, activationSection) || e.path == oldActivationKey && e.value.Kind != yaml.MappingNode {
			return fmt.Errorf("profiles are not supported, and this depends on the one in line %d", e.line)
		}
	}
	return nil
}

// chooseListener reads the listener's type, which may stand anywhere in the file.
func (r *reader) chooseListener(documents [][]entry) error {
	r.listener = simpleListener
	typeKey := Scalar(listenerTypeKey, &r.listener, parseListenerType)
	for _, entries := range documents {
		profileErr := refuseProfile(entries)
		for _, e := range entries {
			if e.path != listenerTypeKey || e.isEmpty() {
				continue
			}
			before := r.listener
			err := r.set(&typeKey, e)
			if profileErr != nil && r.listener != before {
				err = profileErr
			}
			if err != nil {
				return e.wrap(err)
			}
		}
	}
	// The type is not a setting of ours.
	delete(r.byField, typeKey.field)
	return nil
}

func parseListenerType(value string) (string, error) {
	if value = strings.ToLower(value); slices.Contains(listenerTypes, value) {
		return value, nil
	}
	return "", errors.New("simple, direct or stream")
}

// findUnchosenListener catches a file whose listener settings are all for another type than the one that it chooses.
func (r *reader) findUnchosenListener(entries []entry) (err error) {
	// Under the default type, another type's section is merely unused, and gets a warning.
	if r.listener == simpleListener {
		return nil
	}
	for _, e := range entries {
		listener, name, ok := splitListenerKey(e.path)
		switch {
		case !ok || e.isEmpty():
		case listener == r.listener:
			return nil
		case err == nil && listener != streamListener && find(r.Keys, ourName(listener, name)) != nil:
			err = e.wrap(fmt.Errorf("it has no effect while the listener's type is %s; set %s to %s, or move it", r.listener, listenerTypeKey, listener))
		}
	}
	return err
}

// splitListenerKey returns the type of listener that path is about, and the key within its section.
func splitListenerKey(path string) (listener, name string, ok bool) {
	within, ok := strings.CutPrefix(path, listenerSection)
	listener, name, _ = strings.Cut(within, ".")
	return listener, name, ok && slices.Contains(listenerTypes, listener)
}

func ourName(listener, name string) string {
	if listener == directListener && name == "consumersperqueue" {
		return "concurrency"
	}
	return name
}

// springKeyOf is keyOf for an entry under "spring".
func (r *reader) springKeyOf(e entry) (*Key, error) {
	listener, name, ok := splitListenerKey(e.path)
	switch {
	case !ok:
		return nil, r.checkOutsideListener(e)
	case listener != r.listener || listener == streamListener:
		return nil, errIgnored
	case r.isSection(e.path):
		return nil, requireEmpty(e)
	}

	// An application may keep keys of its own among Spring's.
	keys := slices.DeleteFunc(slices.Clone(r.Keys), func(k Key) bool { return k.everyday })
	key := find(keys, ourName(listener, name))
	switch {
	case key != nil && key.inSpring:
		return key, nil
	case key != nil:
		return nil, fmt.Errorf("it is not one of Spring's keys; put it under %q", ourRoot)
	}
	if err := explain(keys, name); err != nil {
		return nil, err
	}
	return nil, errIgnored
}

// checkOutsideListener catches listener settings that have missed the section of their type.
func (r *reader) checkOutsideListener(e entry) error {
	if e.path == listenerTypeKey || e.isEmpty() {
		return nil
	}
	if within, ok := strings.CutPrefix(e.path, listenerSection); ok {
		first, _, _ := strings.Cut(within, ".")
		if find(r.Keys, within) != nil || r.hasKeysUnder(first+".") {
			return fmt.Errorf("it belongs under %q", listenerSection+r.listener)
		}
		for _, known := range append([]string{"type"}, listenerTypes...) {
			if isNear(first, known) {
				return didYouMean(known)
			}
		}
		return errIgnored
	}
	if within, ok := strings.CutPrefix(e.path, rabbitSection); ok {
		// Not errors, since an application may have a "listener2" of its own.
		if first, _, _ := strings.Cut(within, "."); isNear(first, "listener") || first == simpleListener || first == directListener {
			return errIgnored
		}
	}
	return nil
}
