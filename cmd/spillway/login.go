package main

import (
	"io"
	"strconv"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

// loginHider returns a function that takes the logins of the URLs in args out of a text.
// A URL typed in the wrong place is quoted back by the error that refuses it, as it is or with escapes.
func loginHider(args []string) func(string) string {
	var pairs []string
	for _, arg := range args {
		if login := text.Login(arg); login != "" {
			quoted := strconv.Quote(login)
			pairs = append(pairs, login, text.HiddenLogin, quoted[1:len(quoted)-1], text.HiddenLogin)
		}
	}
	return strings.NewReplacer(pairs...).Replace
}

// helpWriter takes what cobra prints itself, which quotes an unknown help topic.
type helpWriter struct{ *app }

func (w helpWriter) Write(help []byte) (int, error) {
	if _, err := io.WriteString(w.terminal, w.hideLogins(string(help))); err != nil {
		return 0, err
	}
	return len(help), nil
}
