package store

import (
	"log/slog"
	"sync"

	"mooncake_go/go/store/settings"
	"mooncake_go/go/transport"
)

const whyNoRDMA = "this release has no RDMA transport"

type rdmaVariables struct{}

func (*rdmaVariables) table() settings.Table {
	return settings.Table{settings.Ignore(whyNoRDMA, "MC_MS_AUTO_DISC", "MC_MS_FILTERS", "MC_GID_INDEX")}
}

var warnOfRDMA = sync.OnceFunc(func() {
	slog.Warn(`protocol "rdma" was asked for, but ` + whyNoRDMA + ": using TCP between hosts")
})

func (*rdmaVariables) open(string) (transport.Fabric, error) {
	warnOfRDMA()
	return nil, nil
}
