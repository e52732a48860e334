package service

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"mooncake_go/go/protocol/object"
)

const (
	// MaxGraceSeconds bounds the wait before a segment or an SSD is taken back.
	MaxGraceSeconds = 3600
	// slabBytes is what Mooncake rounds new memory up to.
	slabBytes = 16 << 20
)

// A kind is what a segment is made of. Each has its own route for unmounting.
type kind uint8

const (
	memory kind = iota + 1
	file
)

type mounts struct {
	Config

	mu    sync.Mutex
	kinds map[string]kind // by the segment's name

	reconfiguring sync.Mutex
	decode        string // the segment that the mode decode has mounted; guarded by reconfiguring
}

// An extent is part of a file. Its protocol and location are skipped: a segment is served as its store is.
type extent struct {
	Offset uint64 `json:"offset"`
	Size   uint64 `json:"size"`
}

var errNoSize = badRequest("size must be a positive integer")

// mount lends new memory, if there is no path.
func (m *mounts) mount(path string, e extent) (name string, err error) {
	made := memory
	if path != "" {
		made = file
	}
	if made == file && !m.Access.HasToken() {
		name, err = m.mountIfTemporary(path, e)
	} else {
		name, err = m.Segments.Mount(nil, path, e.Offset, e.Size)
	}
	if err != nil {
		return "", err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kinds[name] = made
	return name, nil
}

// mountIfTemporary keeps callers that have shown no token from having any file of this user's overwritten.
// It checks and mounts through one descriptor, since a link could take the path's place in between.
func (m *mounts) mountIfTemporary(path string, e extent) (name string, err error) {
	f, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return "", err
	}
	defer f.Close() // a Mount that has timed out may still open the number, but only to close it again
	opened := fmt.Sprintf("/proc/self/fd/%d", f.Fd())
	resolved, err := pathOf(opened)
	var filesystem unix.Statfs_t
	if err = cmp.Or(err, unix.Statfs(opened, &filesystem)); err != nil {
		return "", fmt.Errorf("can't tell where %q is: %w", path, err)
	}
	inMemory := filesystem.Type == unix.TMPFS_MAGIC || filesystem.Type == unix.HUGETLBFS_MAGIC
	if !inMemory && !strings.HasPrefix(resolved, filepath.Clean(os.TempDir())+"/") {
		return "", object.Errorf(object.Denied,
			"without MOONCAKE_GO_TOKEN, only files on a tmpfs or hugetlbfs, or in %s, are mounted", os.TempDir())
	}
	name, err = m.Segments.Mount(nil, opened, e.Offset, e.Size)
	if err != nil {
		return "", fmt.Errorf("can't mount %q: %w", path, err)
	}
	return name, nil
}

// pathOf returns the path of a descriptor's file. It fails for one that only /proc leads to, such
// as a segment's own memory, or a file of another mount namespace.
func pathOf(descriptor string) (string, error) {
	path, err := os.Readlink(descriptor)
	if err != nil {
		return "", err
	}
	opened, errOpened := os.Stat(descriptor)
	named, errNamed := os.Lstat(path)
	if cmp.Or(errOpened, errNamed) != nil || !os.SameFile(opened, named) {
		return "", object.Errorf(object.Denied, "without MOONCAKE_GO_TOKEN, only a file with a path of its own is mounted")
	}
	return path, nil
}

func (m *mounts) mountMemory(r *http.Request) (any, error) {
	var body extent
	if err := readJSON(r, &body); err != nil {
		return nil, err
	}
	size := (body.Size + slabBytes - 1) / slabBytes * slabBytes // 0 if it overflows
	if size == 0 {
		return nil, errNoSize
	}
	name, err := m.mount("", extent{Size: size})
	if err != nil {
		return nil, err
	}
	return fields{"status": "success", "segment_ids": []string{name}, "allocated_size": size}, nil
}

func (m *mounts) mountShared(r *http.Request) (any, error) {
	var body struct {
		extent
		Name string `json:"name"`
	}
	if err := readJSON(r, &body); err != nil {
		return nil, err
	}
	body.Name = strings.TrimPrefix(body.Name, "/")
	switch {
	case !filepath.IsLocal(body.Name) || body.Name == "." || strings.Contains(body.Name, "/"):
		return nil, badRequest("name must be that of a POSIX shared-memory object")
	case body.Size == 0:
		return nil, errNoSize
	}
	name, err := m.mount(filepath.Join("/dev/shm", body.Name), body.extent)
	if err != nil {
		return nil, err
	}
	return fields{"status": "success", "segment_ids": []string{name}}, nil
}

// names are a list, or one text.
type names []string

func (n *names) UnmarshalJSON(encoded []byte) error {
	var one string
	if json.Unmarshal(encoded, &one) != nil || one == "" {
		return json.Unmarshal(encoded, (*[]string)(n))
	}
	*n = names{one}
	return nil
}

type gracePeriod struct {
	Seconds uint64 `json:"grace_period_seconds"`
}

func (g gracePeriod) duration() (time.Duration, error) {
	if g.Seconds > MaxGraceSeconds {
		err := object.OverLimit("grace_period_seconds", g.Seconds, "MaxGraceSeconds", MaxGraceSeconds)
		return 0, badRequest(err.Error())
	}
	return time.Duration(g.Seconds) * time.Second, nil
}

func (m *mounts) unmount(of kind) route {
	return func(r *http.Request) (any, error) {
		var body struct {
			gracePeriod
			Names names `json:"segment_ids"`
		}
		if err := readJSON(r, &body); err != nil {
			return nil, err
		}
		grace, err := body.duration()
		if err != nil {
			return nil, err
		}
		if len(body.Names) == 0 {
			return nil, badRequest("segment_ids is missing")
		}
		var failed []string
		for _, name := range body.Names {
			if cause := m.takeBack(name, of, grace); cause != nil {
				failed, err = append(failed, name), cause
			}
		}
		if err != nil {
			return fields{"failed_segment_ids": failed}, err
		}
		return success(), nil
	}
}

var errNotMounted = errors.New("the matching mount request has not given this segment")

func (m *mounts) takeBack(name string, of kind, grace time.Duration) error {
	m.mu.Lock()
	mounted := m.kinds[name] == of
	if mounted {
		delete(m.kinds, name)
	}
	m.mu.Unlock()
	if !mounted {
		return fmt.Errorf("%w: %q", errNotMounted, name)
	}
	return m.Segments.Unmount(name, grace)
}

// unmountSSD answers once the SSD is out of the pool, which is what a preStop hook waits for.
func (m *mounts) unmountSSD(r *http.Request) (any, error) {
	var body gracePeriod
	if err := readJSON(r, &body); err != nil {
		return nil, err
	}
	grace, err := body.duration()
	if err != nil {
		return nil, err
	}
	select {
	case <-time.After(grace):
	case <-m.Closed:
		return nil, object.Closed
	}
	if err := m.Segments.UnmountSSD(nil, 0); err != nil {
		return nil, err
	}
	return success(), nil
}

// reconfigure has a decoding engine lend a file, and a prefilling one take it back.
func (m *mounts) reconfigure(r *http.Request) (any, error) {
	var body struct {
		extent
		Mode string `json:"mode"`
		Path string `json:"path"`
	}
	if err := readJSON(r, &body); err != nil {
		return nil, err
	}
	mode := strings.ToLower(body.Mode)
	switch {
	case mode != "decode" && mode != "prefill":
		return nil, badRequest("mode must be decode or prefill")
	case mode == "decode" && (body.Path == "" || body.Size == 0):
		return nil, badRequest("the mode decode needs a path and a size")
	}

	m.reconfiguring.Lock()
	defer m.reconfiguring.Unlock()
	reply, next := fields{"status": "success", "mode": mode}, ""
	if mode == "decode" {
		var err error
		next, err = m.mount(body.Path, body.extent)
		if err != nil && m.decode != "" {
			return fields{"mode": "decode"}, fmt.Errorf("the previous segment stays: %w", err)
		} else if err != nil {
			return fields{"mode": "prefill"}, err
		}
		reply["segment_ids"] = []string{next}
	}
	_ = m.takeBack(m.decode, file, 0) // there may be none, or unmount_shm may have taken it
	m.decode = next
	return reply, nil
}
