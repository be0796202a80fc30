package doctor

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/topology"
)

// shieldPatterns writes the patterns of shields. They go by the form of a name, since some wait queues are declared on first use.
type shieldPatterns struct {
	patterns patterns
	version  version
	// holderNames matches the name of any wait, side or parking queue, and candidates are the queues that it matches.
	holderNames string
	candidates  []*queue
	holders     map[string]holder
	// mended is the policy that each queue should have in the end.
	mended map[string]*policy
}

func newShieldPatterns(host *virtualHost, config Config, mended map[string]*policy) shieldPatterns {
	t := config.Settings.Topology
	names := []string{
		".+" + topology.WaitSuffixPattern, ".+" + regexp.QuoteMeta(topology.SideSuffix), ".+" + topology.ForwardedSuffixPattern,
		namePattern(t.Error.Queue), namePattern(t.DeadLetter.Queue),
	}
	for _, name := range config.ParkingQueues {
		if quoted := regexp.QuoteMeta(name); !slices.Contains(names, quoted) {
			names = append(names, quoted)
		}
	}
	s := shieldPatterns{
		patterns:    host.patterns,
		version:     host.version,
		holderNames: "(?:" + strings.Join(names, "|") + ")$",
		holders:     findHolders(host, config),
		mended:      mended,
	}
	holderName := regexp.MustCompile("^" + s.holderNames)
	s.candidates = slices.DeleteFunc(inOrder(host.queues), func(q *queue) bool { return !holderName.MatchString(q.Name) })
	return s
}

// pattern matches the wait, side and parking queues among those that the outranked policy matches.
func (s shieldPatterns) pattern(shield, outranked *policy) string {
	pattern := "^"
	if matchesAll := []string{"", "^", ".*", "^.*", "^.*$"}; !slices.Contains(matchesAll, outranked.Pattern) {
		pattern += "(?=.*(?:" + outranked.Pattern + "))"
	}
	if spared := s.spared(shield, outranked); len(spared) > 0 {
		pattern += "(?!" + anyOf(spared) + "$)"
	}
	return pattern + s.holderNames
}

// spared names the queues that the shield must not take: those with another policy, and those that only look like Spillway's.
func (s shieldPatterns) spared(shield, outranked *policy) (names []string) {
	for _, q := range s.candidates {
		if matches, err := s.patterns.match(outranked.Pattern, q.Name); err == nil && !matches || !shield.maySuit(q.Type, s.version) {
			continue
		}
		_, isHolder := s.holders[q.Name]
		switch theirs := s.mended[q.Name]; {
		case isHolder && (theirs == nil || theirs == shield || theirs == outranked):
		case theirs != nil && (theirs.Priority > shield.Priority || asJSON(theirs.Definition) == asJSON(shield.Definition)):
		default:
			names = append(names, q.Name)
		}
	}
	return names
}
