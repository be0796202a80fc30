package main

import (
	"errors"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/text"
)

// checkedFlag is a flag that refuses a bad value as it is parsed.
type checkedFlag struct {
	initial string
	set     func(string) error
}

func (f checkedFlag) Set(value string) error { return f.set(value) }
func (f checkedFlag) String() string         { return f.initial }
func (f checkedFlag) Type() string           { return "string" }

// textFlag refuses an empty value, or an unset shell variable would widen a selection or change a destination.
func textFlag(target *string) checkedFlag {
	return checkedFlag{initial: *target, set: func(value string) error {
		if strings.TrimSpace(value) == "" {
			return errors.New("it is empty")
		}
		*target = value
		return nil
	}}
}

// queuesFlag adds a name each time that it is given. It refuses a URL with a login, which would be printed as a missing queue's name.
func queuesFlag(target *[]string) checkedFlag {
	return checkedFlag{set: func(value string) error {
		if text.Login(value) != "" {
			return errors.New("it must be a queue's name, not a URL")
		}
		*target = append(*target, "")
		return textFlag(&(*target)[len(*target)-1]).Set(value)
	}}
}

func positiveFlag[T int | float64](target *T) checkedFlag {
	return checkedFlag{set: func(value string) error {
		number, err := strconv.ParseFloat(value, 64)
		if *target = T(number); err != nil || !(number > 0) || number > math.MaxInt32 {
			return errors.New("it must be a number above 0")
		}
		if float64(*target) != number {
			return errors.New("it must be a whole number")
		}
		return nil
	}}
}

func waitFlag(target *time.Duration) checkedFlag {
	return checkedFlag{set: func(value string) (err error) {
		if *target, err = time.ParseDuration(value); err != nil || *target < 0 {
			return errors.New("it must be a time such as 90s or 5m")
		}
		return nil
	}}
}

// headerFlag adds a NAME=VALUE to target each time that it is given.
func headerFlag(target *map[string]string) checkedFlag {
	return checkedFlag{set: func(pair string) error {
		name, value, _ := strings.Cut(pair, "=")
		if name = strings.TrimSpace(name); name == "" || value == "" {
			return errors.New("it must be NAME=VALUE, or NAME=* for any value")
		}
		if _, repeated := (*target)[name]; repeated {
			return errors.New("a header can be named only once")
		}
		if *target == nil {
			*target = map[string]string{}
		}
		(*target)[name] = value
		return nil
	}}
}

var kinds = []string{"exhausted", "permanent", "panic", "undecodable", "crash", "dead-lettered", "external", "poisoned"}

// kindFlag refuses a mistyped kind, which would pass for a queue without such failures.
func kindFlag(target *string) checkedFlag {
	return checkedFlag{set: func(value string) error {
		if *target = strings.ToLower(value); !slices.Contains(kinds, *target) {
			return errors.New("it must be one of " + strings.Join(kinds, ", "))
		}
		return nil
	}}
}

var daysAndRest = regexp.MustCompile(`^(\d{1,4})d(.*)$`)

// parseSpan knows days, beside Go's units.
func parseSpan(value string) (time.Duration, error) {
	if parts := daysAndRest.FindStringSubmatch(value); parts != nil {
		days, _ := strconv.Atoi(parts[1])
		value = strconv.Itoa(24*days) + "h" + parts[2]
	}
	return time.ParseDuration(value)
}

// ageFlag sets target to the time that long ago.
func ageFlag(target *time.Time) checkedFlag {
	return checkedFlag{set: func(value string) error {
		age, err := parseSpan(value)
		if err != nil || age <= 0 {
			return errors.New("it must be an age such as 90s, 15m, 1h30m or 7d")
		}
		*target = time.Now().Add(-age)
		return nil
	}}
}

// addSelection gives a command the arguments and flags that pick messages.
func addSelection(command *cobra.Command) *errorqueue.Selection {
	s := new(errorqueue.Selection)
	command.Args = func(_ *cobra.Command, ids []string) error {
		if slices.Contains(ids, "") {
			return errors.New("an ID is empty")
		}
		s.IDs = append(s.IDs, ids...)
		return nil
	}
	flags := command.Flags()
	flags.SortFlags = false
	// A second value replaces the first, and so selects more than one who expects both to count.
	addSingle := func(flag checkedFlag, name, usage string) {
		var given int
		flags.Var(checkedFlag{set: func(value string) error {
			if given++; given == 2 {
				command.PrintErrf("Warning: --%s is given more than once, and only the last counts.\n", name)
			}
			return flag.Set(value)
		}}, name, usage)
	}
	addSingle(textFlag(&s.Search), "search", "select messages that have `TEXT` anywhere that show prints")
	addSingle(textFlag(&s.Match), "match", "select errors that contain `TEXT`; * stands for anything")
	addSingle(textFlag(&s.Body), "body", "select bodies that contain `TEXT`; * stands for anything")
	flags.Var(headerFlag(&s.Headers), "header", "select by a header's `NAME=VALUE`; * stands for anything; may be repeated")
	addSingle(textFlag(&s.Origin), "origin", "select messages that failed in `QUEUE`")
	addSingle(textFlag(&s.Handler), "handler", "select messages that failed in the handler of this `NAME`")
	addSingle(kindFlag(&s.Kind), "kind", "select failures of one `KIND`, such as panic")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("kind", cobra.FixedCompletions(kinds, cobra.ShellCompDirectiveNoFileComp)))
	addSingle(ageFlag(&s.FailedBefore), "older-than", "select failures older than `AGE`, such as 15m or 7d")
	addSingle(ageFlag(&s.FailedAfter), "newer-than", "select failures newer than `AGE`")
	addSingle(positiveFlag(&s.Limit), "limit", "select at most `N`, from the head of the queue")
	flags.BoolVar(&s.All, "all", false, "select every message")
	return s
}

// requireSelection is the PreRunE of a command that must not take silence for "everything".
func requireSelection(s *errorqueue.Selection) func(*cobra.Command, []string) error {
	return func(*cobra.Command, []string) error {
		if reflect.ValueOf(*s).IsZero() {
			return errors.New("say which messages: IDs, --search, --match, --body, --header, --origin, --handler, --kind, --older-than, --newer-than, --limit or --all")
		}
		return nil
	}
}
