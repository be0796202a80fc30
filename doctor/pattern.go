package doctor

import (
	"regexp"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// patterns evaluates policies' patterns, and compiles each once.
type patterns map[string]func(name string) (bool, error)

func (p patterns) match(pattern, name string) (bool, error) {
	if p[pattern] == nil {
		p[pattern] = compile(pattern)
	}
	return p[pattern](name)
}

// compile prefers Go's engine, which takes linear time. But the broker's
// is Perl's kind, and operators do write lookaheads, such as ^(?!amq\.).
func compile(pattern string) func(name string) (bool, error) {
	if linear, err := regexp.Compile(pattern); err == nil {
		return func(name string) (bool, error) { return linear.MatchString(name), nil }
	}
	backtracking, err := regexp2.Compile(pattern, regexp2.RE2)
	if err == nil {
		backtracking.MatchTimeout = time.Second
	}
	return func(name string) (matches bool, _ error) {
		// The first error stands, or each of a thousand queues would wait out the timeout.
		if err == nil {
			matches, err = backtracking.MatchString(name)
		}
		return matches, err
	}
}
