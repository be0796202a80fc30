package text

import (
	"regexp"
	"strings"
)

// HiddenLogin stands where a login has been taken out.
const HiddenLogin = ellipsis + "@"

// urlLogin ends at the last @, since a password that is not percent-encoded can hold any character.
var urlLogin = regexp.MustCompile(`(?is)(?:amqps?|https?):/*(.*:.*@)`)

// Login returns the "user:password@" of a URL in s, or "".
func Login(s string) string {
	if found := urlLogin.FindStringSubmatch(s); found != nil {
		return found[1]
	}
	return ""
}

// Refused returns a setting's value as its error may quote it: short, and without the login of a URL that was put in the wrong place.
func Refused(value string) string {
	if login := Login(value); login != "" {
		value = strings.ReplaceAll(value, login, HiddenLogin)
	}
	return Cut(value, 60)
}
