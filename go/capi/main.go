// Command capi is the C interface of include/mooncake_go.h, built with
// -buildmode=c-shared. It converts arguments and results, and decides nothing.
package main

/*
#cgo CFLAGS: -I${SRCDIR}/../../include -DMOONCAKE_GO_LIBRARY
#cgo LDFLAGS: -Wl,--wrap=pthread_create
#include <stdlib.h>
#include "mooncake_go.h"

static int ask_interrupted(mooncake_go_call *call) { return call->interrupted(call->user); }
*/
import "C"

import (
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"mooncake_go/go/app"
	"mooncake_go/go/client"
	"mooncake_go/go/internal/guest"
	"mooncake_go/go/protocol/object"
)

func main() {}

func init() {
	guest.ShareProcessors()
	guest.Go("growing the descriptor table", guest.GrowDescriptorTable)
}

// handles maps each open handle to its *app.Store, *master.Master or *storeQueue.
var (
	handles    sync.Map
	lastHandle atomic.Uint64
)

func register(opened any, out *C.mooncake_go_handle) {
	*out = C.mooncake_go_handle(lastHandle.Add(1))
	handles.Store(*out, opened)
}

var errNull = object.Errorf(object.Invalid, "a required pointer is NULL")

// run runs the body of an export, and turns its error into a code and a message.
func run(call *C.mooncake_go_call, body func() error) C.int32_t {
	if call != nil {
		call.message[0] = 0
	}
	err := guest.Contain("a call", body)
	if err != nil {
		explain(call, err)
	}
	return C.int32_t(object.CodeOf(err))
}

// A storeCall is a store, as one call sees it.
type storeCall struct {
	*app.Store
	caller *client.Caller
	// callback runs fn on a thread of the caller's.
	callback func(fn func()) error
}

func callBackHere(fn func()) error {
	fn()
	return nil
}

// withStore is run for an export that takes a store. Given a queue in its place, it submits body.
func withStore(call *C.mooncake_go_call, handle C.mooncake_go_handle, body func(storeCall) error) C.int32_t {
	opened, _ := handles.Load(handle)
	if q, isQueue := opened.(*storeQueue); isQueue {
		return q.submit(call, body)
	}
	return run(call, func() error {
		s, err := as[*app.Store](opened, "store")
		if err != nil {
			return err
		}
		return body(storeCall{s, &client.Caller{Interrupted: interruptOf(call)}, callBackHere})
	})
}

// as returns what a handle has opened, if that is of the kind that the export needs.
func as[Kind any](opened any, kind string) (Kind, error) {
	wanted, ok := opened.(Kind)
	switch {
	case ok:
		return wanted, nil
	case opened == nil:
		return wanted, object.Closed
	}
	return wanted, object.Errorf(object.Invalid, "the handle is not a %s's", kind)
}

func explain(call *C.mooncake_go_call, err error) {
	if call == nil {
		return
	}
	message := unsafe.Slice((*byte)(unsafe.Pointer(&call.message)), len(call.message))
	text := err.Error()
	message[copy(message, strings.ToValidUTF8(text[:min(len(text), len(message)-1)], ""))] = 0
}

// outcome is one key's code. The first failure of a batch is explained.
func outcome(call *C.mooncake_go_call, err error) object.Code {
	code := object.CodeOf(err)
	routine := code == object.OK || code == object.NotFound || code == object.NotReady || code == object.Exists
	if !routine && call != nil && call.message[0] == 0 {
		explain(call, err)
	}
	return code
}

func interruptOf(call *C.mooncake_go_call) client.Interrupt {
	if call == nil || call.interrupted == nil {
		return nil
	}
	return func() bool { return C.ask_interrupted(call) != 0 }
}

func decodeSettings(text *C.char, settings any) error {
	if text == nil {
		return nil
	}
	decoder := json.NewDecoder(strings.NewReader(C.GoString(text)))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(settings); object.CodeOf(err) == object.Internal {
		return object.Errorf(object.Invalid, "the settings are wrong: %w", err)
	} else if err != nil {
		return err
	}
	return nil
}

func returnText(out **C.char, text string, err error) error {
	if err == nil && out == nil {
		err = errNull
	}
	if err == nil {
		*out = C.CString(text)
	}
	return err
}

func returnJSON(out **C.char, value any, err error) error {
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(value)
	return returnText(out, string(encoded), err)
}

func returnCount(out *C.uint64_t, count uint64, err error) error {
	if out != nil {
		*out = C.uint64_t(count)
	}
	return err
}
