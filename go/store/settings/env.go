package settings

import (
	"strings"

	"mooncake_go/go/object"
)

// An Env is environment variables. They are passed in, because Go doesn't see
// what its host has changed since the process began.
type Env map[string]string

// Read parses the first of some variables that is set into target, which
// otherwise keeps its value.
func Read[T any](env Env, target *T, parse func(string) (T, error), names ...string) error {
	for _, name := range names {
		text := strings.TrimSpace(env[name])
		if text == "" {
			continue
		}
		value, err := parse(text)
		if err != nil {
			return object.Errorf(object.Invalid, "%s can't be %q: %w", name, text, err)
		}
		*target = value
		break
	}
	return nil
}
