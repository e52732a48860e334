package settings

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"mooncake_go/go/object"
)

// A Flag is one setting of a daemon.
type Flag struct {
	Name    string
	Default string
	Help    string
	set     func(string) error
	boolean bool
}

// Bind returns a flag that parses its value into target.
func Bind[T any](target *T, parse func(string) (T, error), name, byDefault, help string) Flag {
	_, boolean := any(target).(*bool)
	return Flag{Name: name, Default: byDefault, Help: help, boolean: boolean, set: func(text string) (err error) {
		*target, err = parse(text)
		return err
	}}
}

// Flags are all the settings of a daemon.
type Flags []Flag

func (flags Flags) find(name string) *Flag {
	for i := range flags {
		if flags[i].Name == name {
			return &flags[i]
		}
	}
	return nil
}

// Parse sets every flag, from args or else to its default. It reads gflags'
// spellings: one dash or two, - for _, a value after = or as the next word, and
// for a boolean --name and --noname.
func (flags Flags) Parse(args []string) error {
	for _, flag := range flags {
		if err := flag.set(flag.Default); err != nil {
			return fmt.Errorf("the default of --%s: %w", flag.Name, err)
		}
	}
	for len(args) > 0 {
		word := args[0]
		if args = args[1:]; !strings.HasPrefix(word, "-") {
			return object.Errorf(object.Invalid, "%q is not a flag", word)
		}
		name, value, hasValue := strings.Cut(strings.TrimPrefix(word[1:], "-"), "=")
		name = strings.ReplaceAll(name, "-", "_")
		flag, negated := flags.find(name), flags.find(strings.TrimPrefix(name, "no"))
		switch {
		case flag == nil && negated != nil && negated.boolean && !hasValue:
			flag, value = negated, "false"
		case flag == nil:
			return object.Errorf(object.Invalid, "--%s is an unknown flag; --help lists the known ones", name)
		case hasValue:
		case flag.boolean:
			value = "true"
		case len(args) == 0:
			return object.Errorf(object.Invalid, "--%s needs a value", name)
		default:
			value, args = args[0], args[1:]
		}
		if err := flag.set(value); err != nil {
			return object.Errorf(object.Invalid, "--%s can't be %q: %w", flag.Name, value, err)
		}
	}
	return nil
}

// Usage lists the flags, for --help.
func (flags Flags) Usage() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, flag := range flags {
		_, _ = fmt.Fprintf(table, "  --%s=%s\t%s\n", flag.Name, flag.Default, flag.Help)
	}
	_ = table.Flush() // a Builder never fails
	return text.String()
}
