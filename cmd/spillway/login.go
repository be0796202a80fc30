package main

import (
	"regexp"
	"strconv"
	"strings"
)

// urlLogin ends at the last @, since a password that is not percent-encoded can hold any character.
var urlLogin = regexp.MustCompile(`(?is)(?:amqps?|https?):/*(.*:.*@)`)

// loginHider returns a function that takes the logins of the URLs in args out of a text.
// A URL typed in the wrong place is quoted back by the error that refuses it, as it is or with escapes.
func loginHider(args []string) func(string) string {
	var pairs []string
	for _, arg := range args {
		if found := urlLogin.FindStringSubmatch(arg); found != nil {
			quoted := strconv.Quote(found[1])
			pairs = append(pairs, found[1], "…@", quoted[1:len(quoted)-1], "…@")
		}
	}
	return strings.NewReplacer(pairs...).Replace
}
