package master

import (
	"cmp"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"mooncake_go/go/master/catalog"
	"mooncake_go/go/object"
	"mooncake_go/go/socket"
	"mooncake_go/go/wire"
)

const (
	httpPatience       = 30 * time.Second
	defaultTopSessions = 10
)

func (m *Master) serveHTTP() error {
	listener, err := socket.Listen("tcp", m.config.HTTPAddress)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(m.metrics.registry, promhttp.HandlerOpts{}))
	routes.HandleFunc("GET /health", m.health)
	routes.HandleFunc("GET /get_all_segments", m.segmentNames)
	routes.Handle("GET /api/v1/cache_stats", m.api(func(*http.Request) (any, error) { return m.catalog.Stats().Cache(), nil }))
	routes.Handle("GET /api/v1/status", m.api(func(*http.Request) (any, error) { return m.status(), nil }))
	routes.Handle("GET /api/v1/sessions", m.api(m.sessions))
	m.httpAddress = listener.Addr().String()
	m.http = &http.Server{
		Handler: routes, ReadTimeout: httpPatience, IdleTimeout: 4 * httpPatience,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
	m.background.Go("the master's HTTP server", func() { _ = m.http.Serve(listener) }) // it ends with Close
	return nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the caller may have gone
}

// api serves JSON to those who may have it.
func (m *Master) api(answer func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body any
		err := m.authorize(r)
		if err == nil {
			body, err = answer(r)
		}
		if err == nil {
			writeJSON(w, http.StatusOK, body)
			return
		}
		code, status := object.CodeOf(err), http.StatusInternalServerError
		switch {
		case code == object.Denied && m.config.Access.Token != "":
			w.Header().Set("WWW-Authenticate", "Bearer")
			status = http.StatusUnauthorized
		case code == object.Denied:
			status = http.StatusForbidden
		case code == object.Invalid:
			status = http.StatusBadRequest
		}
		writeJSON(w, status, map[string]any{"success": false, "error_code": int(code), "error_message": err.Error()})
	}
}

func (m *Master) authorize(r *http.Request) error {
	access := m.config.Access
	if access.Token == "" {
		peer, _ := netip.ParseAddrPort(r.RemoteAddr) // an unknown peer is another host
		return access.AdmitHost(peer.Addr())
	}
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+access.Token)) != 1 {
		return object.Errorf(object.Denied, "this needs the cluster's MOONCAKE_GO_TOKEN, as a bearer token")
	}
	return nil
}

func (m *Master) health(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, map[string]any{"status": "ok", "role": "leader", "ha_state": "serving", "service_ready": true})
}

func (m *Master) segmentNames(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	for _, node := range m.catalog.Members().Nodes {
		_, _ = fmt.Fprintln(w, node.Name)
	}
}

// sessions describes one session, or lists those that hold the most.
func (m *Master) sessions(r *http.Request) (any, error) {
	query := r.URL.Query()
	if query.Has("session_id") {
		id := query.Get("session_id")
		if err := object.CheckLabel("session id", id); err != nil {
			return nil, err
		}
		return m.catalog.SessionStats(&wire.Subject{Tenant: cmp.Or(query.Get("tenant"), object.DefaultTenant), Name: id})
	}
	top, err := strconv.Atoi(cmp.Or(query.Get("top"), strconv.Itoa(defaultTopSessions)))
	if err != nil || top < 0 || top > catalog.MaxRecentSessions {
		return nil, object.Errorf(object.Invalid, "top must be a number from 0 to %d (MaxRecentSessions), not %q",
			catalog.MaxRecentSessions, query.Get("top"))
	}
	return map[string]any{"sessions": m.catalog.TopSessions(top)}, nil
}
