package settingsfile

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	errDuration = errors.New("a duration such as 500ms, 10s, 1m30s, PT1.5S, or a whole number of milliseconds")

	// These are the forms that time.ParseDuration lacks: a bare number, days, and ISO 8601.
	milliseconds = regexp.MustCompile(`^[+-]?\d+$`)
	days         = regexp.MustCompile(`^(\d+)d$`)
	iso8601      = regexp.MustCompile(`^p(?:(\d+)d)?(?:t((?:\d+h)?(?:\d+m)?(?:\d+(?:\.\d+)?s)?))?$`)
)

// The errors of these functions complete the phrase "expected …".

// Duration parses Spring's durations and Go's.
func Duration(value string) (time.Duration, error) {
	value = strings.ToLower(value)
	if milliseconds.MatchString(value) {
		value += "ms"
	} else if parts := iso8601.FindStringSubmatch(days.ReplaceAllString(value, "p${1}d")); parts != nil {
		value = parts[2]
		if parts[1] != "" {
			value = strings.Repeat(parts[1]+"h", 24) + value // which leaves the check for overflow to the parser
		}
	}
	duration, err := time.ParseDuration(value)
	if err != nil {
		return 0, errDuration
	}
	return duration, nil
}

// Bool parses Spring's booleans.
func Bool(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("true or false")
}

// Int parses a whole number.
func Int(value string) (int, error) {
	number, err := strconv.ParseInt(value, 10, 32)
	if err != nil {
		return 0, errors.New("a whole number below 2147483648")
	}
	return int(number), nil
}

// Float parses a number.
func Float(value string) (float64, error) {
	number, err := strconv.ParseFloat(value, 64)
	if err != nil {
		return 0, errors.New("a number such as 1.5")
	}
	return number, nil
}

// Text takes a value as it is written.
func Text(value string) (string, error) {
	if strings.ContainsRune(value, '\uFFFD') {
		return "", errors.New("text in UTF-8")
	}
	return value, nil
}

// Word takes one of a fixed set of words, in any case.
func Word[T ~string](value string) (T, error) {
	value, err := Text(value)
	return T(strings.ToLower(value)), err
}
