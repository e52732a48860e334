/* A stand-in for libacl_rt.so. With the dial "older" it refuses batches and address ranges. */
#include "machine.h"

enum { REPEAT_INITIALIZE = 100002, PARAM_INVALID = 107000, INVALID_DEVICE = 107001, NO_CONTEXT = 107002 };
enum { STREAM_CONTEXT = 107003, DURING_CAPTURE = 107030, UNSUPPORTED = 207000, OUT_OF_MEMORY = 207001 };
enum { DEVICE_FAULT = 507011, MAX_BATCH = 4096 };

static _Atomic int initialized;
static int contexts[DEVICES];
static __thread int *context;
static __thread const char *recent_error;

#define NEED_CONTEXT()                                              \
  if (!context) return violation("no current context", NO_CONTEXT); \
  if (spoils_capture()) return DURING_CAPTURE
#define NEED_STREAM(s) \
  NEED_CONTEXT();      \
  if (!s || s->device != context - contexts) return violation("another context's stream", STREAM_CONTEXT)

static int fail(const char *text, int result) {
  recent_error = text;
  return result;
}

const char *aclGetRecentErrMsg(void) {
  const char *text = recent_error;
  recent_error = NULL;
  return text;
}

const char *aclrtGetSocName(void) { return "Stand-in NPU"; }

int aclInit(const char *path) { return initialized++ ? REPEAT_INITIALIZE : 0; }
int aclFinalize(void) { return violation("finalised the process's runtime", 0); }
int aclrtResetDevice(int32_t device) { return violation("reset the process's device", 0); }

int aclrtGetDeviceCount(uint32_t *count) {
  *count = DEVICES;
  return 0;
}

int aclrtSetDevice(int32_t device) {
  if (!initialized) return violation("aclInit was not called", PARAM_INVALID);
  if (device < 0 || device >= DEVICES) return INVALID_DEVICE;
  turn("aclrtSetDevice", 1);
  context = &contexts[device];
  return 0;
}

int aclrtGetDevice(int32_t *device) {
  if (context) *device = context - contexts;
  return context ? 0 : NO_CONTEXT;
}

int aclrtGetPhyDevIdByLogicDevId(int32_t device, int32_t *physical) {
  *physical = device + 4;
  return 0;
}

int aclrtGetCurrentContext(int **current) { return (*current = context) ? 0 : NO_CONTEXT; }

int aclrtSetCurrentContext(int *next) {
  if ((size_t)(next - contexts) >= DEVICES) return violation("no such context", NO_CONTEXT);
  context = next;
  return 0;
}

int aclmdlRICaptureThreadExchangeMode(int *mode) { return exchange_capture_mode(mode); }

struct location {
  uint32_t id;
  int type;
};

int aclrtPointerGetAttributes(uintptr_t address, struct location *attributes) {
  struct allocation a = find(address);
  turn("queries", 1);
  memset(attributes, 0, 28);
  *attributes = (struct location){a.device, a.kind == PAGEABLE ? 2 : a.kind == ON_DEVICE};
  return 0;
}

int aclrtMemGetAddressRange(uintptr_t address, uintptr_t *start, size_t *size) {
  struct allocation a = find(address);
  if (turn("older", 0)) return UNSUPPORTED;
  *start = a.start, *size = a.size;
  return a.start ? 0 : PARAM_INVALID;
}

int aclrtMalloc(uintptr_t *address, size_t size, int policy) {
  NEED_CONTEXT();
  return (*address = allocate(size, ON_DEVICE, context - contexts)) ? 0 : fail("no device\n memory", OUT_OF_MEMORY);
}

int aclrtMallocHost(uintptr_t *address, size_t size) {
  NEED_CONTEXT();
  return (*address = allocate(size, PINNED, 0)) ? 0 : fail("no host\n memory", OUT_OF_MEMORY);
}

int aclrtFree(uintptr_t address) {
  NEED_CONTEXT();
  return release(address, ON_DEVICE) ? 0 : PARAM_INVALID;
}

int aclrtFreeHost(uintptr_t address) {
  NEED_CONTEXT();
  return release(address, PINNED) ? 0 : PARAM_INVALID;
}

/* For the tests' own copies. */
int aclrtMemcpy(uintptr_t to, size_t room, uintptr_t from, size_t size, int kind) {
  NEED_CONTEXT();
  return size <= room && copy_now(to, from, size) ? 0 : PARAM_INVALID;
}

int aclrtCreateStreamWithConfig(struct stream **s, uint32_t priority, uint32_t flags) {
  NEED_CONTEXT();
  *s = new_stream(context - contexts);
  return 0;
}

int aclrtSynchronizeStream(struct stream *s) {
  NEED_STREAM(s);
  return drain(s) ? 0 : fail("the device has failed", DEVICE_FAULT);
}

int aclrtStreamAbort(struct stream *s) {
  NEED_STREAM(s);
  turn("pending_copies", -(long)s->count);
  s->count = 0;
  return 0;
}

int aclrtDestroyStream(struct stream *s) {
  NEED_STREAM(s);
  return destroy_stream(s);
}

int aclrtMemcpyAsync(uintptr_t to, size_t room, uintptr_t from, size_t size, int kind, struct stream *s) {
  NEED_STREAM(s);
  turn("copy_calls", 1);
  if (size > room || kind != (find(to).kind == ON_DEVICE ? 1 : 2)) return violation("a copy's kind", PARAM_INVALID);
  return enqueue(s, to, from, size) ? 0 : PARAM_INVALID;
}

static int lies_at(uintptr_t address, struct location l) {
  struct allocation a = find(address);
  return a.kind == ON_DEVICE ? l.type == 1 && l.id == (uint32_t)a.device : l.type == 0;
}

int aclrtMemcpyBatch(uintptr_t *to, size_t *rooms, uintptr_t *from, size_t *sizes, size_t count,
                     struct location *attributes, size_t *firsts, size_t kinds, size_t *failed) {
  NEED_CONTEXT();
  if (turn("older", 0)) return UNSUPPORTED;
  turn("copy_calls", 1);
  if (count < 1 || count > MAX_BATCH || kinds != 1 || firsts[0] != 0) return violation("a batch's size", PARAM_INVALID);
  struct stream *s = new_stream(context - contexts);
  int result = 0;
  for (size_t i = count; result == 0 && i-- > 0;) { /* a batch has no order */
    if (sizes[i] > rooms[i] || !lies_at(to[i], attributes[0]) || !lies_at(from[i], attributes[1])) {
      result = violation("a batch's locations", PARAM_INVALID);
    } else if (!enqueue(s, to[i], from[i], sizes[i])) {
      result = PARAM_INVALID;
    }
    *failed = i;
  }
  if (!drain(s)) result = fail("the device has failed", DEVICE_FAULT);
  destroy_stream(s);
  return result;
}

/* For the stand-in for HIXL. */

char *standin_acl_resolve(uintptr_t address, size_t size, int *kind, int *device) {
  *device = find(address).device;
  return resolve(address, size, (enum kind *)kind);
}

long standin_acl_turn(const char *name, long by) { return turn(name, by); }
int standin_acl_violation(const char *what, int result) { return violation(what, result); }
