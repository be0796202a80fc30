package preset

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spillway/spillway/internal/settingsfile"
	"github.com/spillway/spillway/internal/text"
)

// ParseSettings reads settings from a YAML or .properties file of up to 1 MiB, such as a whole Spring application.yml.
//
// It takes the keys under "spillway", and those that Spring has under "spring.rabbitmq.listener" too.
// They may be nested or dotted, in kebab, camel or snake case. A key that is left out or empty keeps
// the value of DefaultSettings, and other sections are ignored. An error names the key and its line.
// Listener keys that have no effect here are named in one warning on [slog.Default].
func ParseSettings(file []byte) (Settings, error) {
	settings, queues := DefaultSettings(), queueFields{}
	result, err := settingsfile.Read(file, settingsfile.Schema{Keys: keysOf(&settings), QueueKeys: queues.keysOf})
	if err != nil {
		return Settings{}, fmt.Errorf("invalid settings: %w", err)
	}
	settings.Queues = queues.settings()
	if problems := settings.problems(); len(problems) > 0 {
		return Settings{}, fmt.Errorf("invalid settings: %w", locate(problems[0], result))
	}
	if len(result.Ignored) > 0 {
		slog.Warn("Spillway ignores these keys of the settings file", "keys", text.Cut(strings.Join(result.Ignored, ", "), 2000))
	}
	return settings, nil
}

// locate adds to a problem the line of the key that causes it.
func locate(problem *settingError, file settingsfile.Result) error {
	if err := file.ErrorAt(problem.key, errors.New(problem.problem)); err != nil {
		return err
	}
	if err := file.ErrorAt(problem.because, fmt.Errorf("with this, %s %s", problem.key, problem.problem)); err != nil {
		return err
	}
	return problem
}
