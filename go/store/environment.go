package store

import (
	"cmp"
	"log/slog"
	"os"
	"sync"

	"github.com/zeebo/xxh3"

	"mooncake_go/go/store/settings"
	"mooncake_go/go/wire"
)

// access reads who is let in. token, if set, overrides the environment's.
func access(env settings.Env, token string) (a wire.Access, err error) {
	err = cmp.Or(
		settings.Read(env, &a.Token, settings.ParseText, "MOONCAKE_GO_TOKEN"),
		settings.Read(env, &a.TrustedNetwork, settings.ParseBool, "MOONCAKE_GO_TRUSTED_NETWORK"),
	)
	a.Token = cmp.Or(token, a.Token)
	return a, err
}

var (
	logLevel    slog.LevelVar
	logToStderr = sync.OnceFunc(func() {
		handler := slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: &logLevel})
		slog.SetDefault(slog.New(handler).With("from", "mooncake_go"))
	})
)

// startLogging logs to stderr, at the environment's level or else at the given one.
func startLogging(env settings.Env, level slog.Level) error {
	logToStderr()
	err := settings.Read(env, &level, func(text string) (slog.Level, error) {
		name, err := settings.OneOf("debug", "info", "warn", "warning", "error")(text)
		if err != nil {
			return 0, err
		}
		return map[string]slog.Level{
			"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError,
		}[name], nil
	}, "MOONCAKE_GO_LOG")
	logLevel.Set(level)
	return err
}

// kernel is equal for all processes that could share memory, in any container.
var kernel = sync.OnceValue(func() uint64 {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		name, _ := os.Hostname() // a wrong guess only costs a refused connection
		id = []byte(name)
	}
	return xxh3.Hash(id)
})
