/* The calls on batches of keys. A call that fails as a whole gives its code to
 * every key, so that callers have one kind of outcome to read. */
#include "binding.h"

/* A batch, with a size or a code for each key. */
typedef struct {
  mooncake_go_batch batch;
  int64_t *results;
} Request;

static int request_init(Call *call, PyObject *keys, Request *request) {
  if (parse_keys(&call->scratch, keys, &request->batch) < 0) return -1;
  request->results = scratch_array(&call->scratch, request->batch.count, sizeof(int64_t));
  return request->results ? 0 : -1;
}

static void spread_failure(Call *call, Request *request) {
  if (call->code == MOONCAKE_GO_OK) return;
  for (size_t i = 0; i < request->batch.count; i++) request->results[i] = call->code;
}

static int32_t *new_codes(Call *call, Request *request) {
  return scratch_array(&call->scratch, request->batch.count, sizeof(int32_t));
}

static void widen_codes(Call *call, Request *request, const int32_t *codes) {
  for (size_t i = 0; i < request->batch.count; i++) {
    request->results[i] = call->code == MOONCAKE_GO_OK ? codes[i] : call->code;
  }
}

/* To a reader, every failure but its own mistake is a miss. */
static bool is_misuse(int64_t result) {
  return result == MOONCAKE_GO_INVALID || result == MOONCAKE_GO_SHORT_BUFFER ||
         result == MOONCAKE_GO_CLOSED;
}

static int raise_misuse(Call *call, Request *request) {
  if (is_misuse(call->code)) return call_raise(call, call->code);
  for (size_t i = 0; i < request->batch.count; i++) {
    if (is_misuse(request->results[i])) return call_raise(call, request->results[i]);
  }
  return 0;
}

static PyObject *as_number(int64_t result) { return PyLong_FromLongLong(result); }
static PyObject *as_bool(int64_t result) { return Py_NewRef(result >= 0 ? Py_True : Py_False); }
static PyObject *as_bit(int64_t result) { return PyLong_FromLong(result >= 0); }
static PyObject *as_size_or_none(int64_t result) {
  return result >= 0 ? PyLong_FromLongLong(result) : Py_NewRef(Py_None);
}

static PyObject *list_results(Request *request, PyObject *(*convert)(int64_t)) {
  PyObject *list = PyList_New(request->batch.count);
  for (size_t i = 0; list && i < request->batch.count; i++) {
    PyObject *item = convert(request->results[i]);
    if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
  }
  return list;
}

static PyObject *write_outcome(Call *call, Request *request) {
  PyObject *codes = list_results(request, as_number);
  return codes ? Py_BuildValue("iNN", call->code, codes, call_message(call)) : NULL;
}

/* Writes */

static PyObject *put(Call *call, Request *request, PyObject *fields) {
  mooncake_go_batch *batch = &request->batch;
  mooncake_go_put_options options;
  int32_t *codes = new_codes(call, request);
  if (!codes || parse_put_options(&call->scratch, fields, batch, &options) < 0 ||
      CALL_LIBRARY(call, mooncake_go_put(&call->abi, call->handle->id, batch, &options, codes)) < 0) {
    return NULL;
  }
  widen_codes(call, request, codes);
  return write_outcome(call, request);
}

PyObject *store_put(Call *call, PyObject *const *args) {
  Request request;
  if (request_init(call, args[0], &request) < 0 ||
      parse_buffers(&call->scratch, args[1], false, &request.batch) < 0) {
    return NULL;
  }
  return put(call, &request, args[2]);
}

PyObject *store_put_from(Call *call, PyObject *const *args) {
  Request request;
  if (request_init(call, args[0], &request) < 0 ||
      parse_pointers(&call->scratch, args[1], args[2], &request.batch) < 0) {
    return NULL;
  }
  return put(call, &request, args[3]);
}

PyObject *store_remove(Call *call, PyObject *const *args) {
  Request request;
  int force = PyObject_IsTrue(args[1]);
  if (force < 0 || request_init(call, args[0], &request) < 0) return NULL;
  mooncake_go_batch *batch = &request.batch;
  int32_t *codes = new_codes(call, &request);
  if (!codes ||
      CALL_LIBRARY(call, mooncake_go_remove(&call->abi, call->handle->id, batch, force, codes)) < 0) {
    return NULL;
  }
  widen_codes(call, &request, codes);
  return write_outcome(call, &request);
}

PyObject *store_clear_replicas(Call *call, PyObject *const *args) {
  Request request;
  mooncake_go_span segment;
  int32_t *codes;
  if (request_init(call, args[0], &request) < 0 ||
      parse_text(args[1], "a segment's name", &segment) < 0 || !(codes = new_codes(call, &request)) ||
      CALL_LIBRARY(call, mooncake_go_clear_replicas(&call->abi, call->handle->id, &request.batch,
                                                    segment, codes)) < 0) {
    return NULL;
  }
  widen_codes(call, &request, codes);
  return list_results(&request, as_number);
}

/* Put sessions */

PyObject *store_put_session_start(Call *call, PyObject *const *args) {
  Request request;
  mooncake_go_put_options options;
  uint64_t *sizes;
  int32_t *codes;
  if (request_init(call, args[0], &request) < 0 ||
      !(sizes = parse_sizes(&call->scratch, args[1], &request.batch)) ||
      parse_put_options(&call->scratch, args[2], &request.batch, &options) < 0 ||
      !(codes = new_codes(call, &request)) ||
      CALL_LIBRARY(call, mooncake_go_put_session_start(&call->abi, call->handle->id, &request.batch,
                                                       sizes, &options, codes)) < 0) {
    return NULL;
  }
  widen_codes(call, &request, codes);
  return list_results(&request, as_number);
}

PyObject *store_put_session_write(Call *call, PyObject *const *args) {
  Request request;
  uint64_t *offsets;
  if (request_init(call, args[0], &request) < 0 ||
      parse_pointers(&call->scratch, args[1], args[2], &request.batch) < 0 ||
      !(offsets = parse_offsets(&call->scratch, args[3], &request.batch)) ||
      CALL_LIBRARY(call, mooncake_go_put_session_write(&call->abi, call->handle->id, &request.batch,
                                                       offsets, request.results)) < 0) {
    return NULL;
  }
  spread_failure(call, &request);
  return list_results(&request, as_number);
}

PyObject *store_put_session_end(Call *call, PyObject *const *args) {
  Request request;
  int32_t *codes;
  int commit = PyObject_IsTrue(args[1]);
  if (commit < 0 || request_init(call, args[0], &request) < 0 ||
      !(codes = new_codes(call, &request)) ||
      CALL_LIBRARY(call, mooncake_go_put_session_end(&call->abi, call->handle->id, &request.batch,
                                                     commit, codes)) < 0) {
    return NULL;
  }
  widen_codes(call, &request, codes);
  return list_results(&request, as_number);
}

/* Reads */

static int get(Call *call, Request *request, mooncake_go_get_options *options) {
  options->struct_size = sizeof *options;
  if (CALL_LIBRARY(call, mooncake_go_get(&call->abi, call->handle->id, &request->batch, options,
                                         request->results)) < 0) {
    return -1;
  }
  spread_failure(call, request);
  return 0;
}

typedef struct {
  Call *call;
  PyObject *array_type; /* a subclass of bytearray, or NULL to make bytes */
  PyObject **values;    /* by key; NULL until allocated */
} Allocator;

static PyObject *new_value(PyObject *array_type, mooncake_go_span *buffer) {
  if (!array_type) {
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, buffer->size);
    if (bytes) buffer->data = PyBytes_AsString(bytes);
    return bytes;
  }
  PyObject *array = PyObject_CallNoArgs(array_type);
  if (array && PyByteArray_Resize(array, buffer->size) < 0) Py_CLEAR(array);
  if (array) buffer->data = PyByteArray_AsString(array);
  return array;
}

/* Makes the objects that the library then fills in place. */
static int allocate(void *user, uint64_t count, uint32_t *indexes, mooncake_go_span *buffers) {
  Allocator *allocator = user;
  Call *call = allocator->call;
  PyEval_RestoreThread(call->thread);
  for (uint64_t j = 0; j < count && !call->stopped; j++) {
    PyObject **value = &allocator->values[indexes[j]];
    Py_XDECREF(*value);
    if (!(*value = new_value(allocator->array_type, &buffers[j]))) call->stopped = 1;
  }
  PyEval_SaveThread();
  return call->stopped;
}

/* With `lenient`, a key that the library refuses is a miss, and a miss of bytes is b"". */
static PyObject *get_values(Call *call, PyObject *keys, PyObject *ranges_per_key,
                            PyObject *array_type, bool lenient) {
  Request request;
  Allocator allocator = {.call = call, .array_type = array_type};
  mooncake_go_get_options options = {.allocate = allocate, .user = &allocator};
  if (request_init(call, keys, &request) < 0 ||
      parse_ranges(&call->scratch, ranges_per_key, &request.batch, &options) < 0 ||
      !(allocator.values = scratch_array(&call->scratch, request.batch.count, sizeof(PyObject *)))) {
    return NULL;
  }
  size_t count = request.batch.count;
  memset(allocator.values, 0, count * sizeof(PyObject *));

  bool read = get(call, &request, &options) == 0 && (lenient || raise_misuse(call, &request) == 0);
  PyObject *list = read ? PyList_New(count) : NULL;
  for (size_t i = 0; i < count; i++) {
    PyObject *value = allocator.values[i];
    if (!list || request.results[i] < 0) Py_CLEAR(value);
    if (!list) continue;
    if (!value) {
      bool none = array_type || (request.results[i] < 0 && !lenient);
      value = none ? Py_NewRef(Py_None) : PyBytes_FromStringAndSize(NULL, 0);
    }
    PyList_SetItem(list, i, value);
  }
  return list;
}

PyObject *store_get(Call *call, PyObject *const *args) {
  return get_values(call, args[0], args[1], NULL, false);
}

PyObject *store_get_or_empty(Call *call, PyObject *const *args) {
  return get_values(call, args[0], args[1], NULL, true);
}

PyObject *store_get_arrays(Call *call, PyObject *const *args) {
  return get_values(call, args[0], Py_None, args[1], true);
}

PyObject *store_get_into(Call *call, PyObject *const *args) {
  Request request;
  mooncake_go_get_options options = {0};
  if (request_init(call, args[0], &request) < 0 ||
      parse_buffers(&call->scratch, args[1], true, &request.batch) < 0 ||
      parse_ranges(&call->scratch, args[2], &request.batch, &options) < 0 ||
      get(call, &request, &options) < 0 || raise_misuse(call, &request) < 0) {
    return NULL;
  }
  return list_results(&request, as_size_or_none);
}

PyObject *store_get_to(Call *call, PyObject *const *args) {
  Request request;
  int64_t flags;
  if (parse_number(args[4], "flags", 0, UINT32_MAX, &flags) < 0) return NULL;
  mooncake_go_get_options options = {.flags = flags};
  if (request_init(call, args[0], &request) < 0 ||
      parse_pointers(&call->scratch, args[1], args[2], &request.batch) < 0 ||
      parse_offset_ranges(&call->scratch, args[3], &request.batch, &options) < 0 ||
      get(call, &request, &options) < 0) {
    return NULL;
  }
  return list_results(&request, as_number);
}

/* Lookups */

typedef int32_t Lookup(mooncake_go_call *, mooncake_go_handle, mooncake_go_batch *, int64_t *);

static int look_up(Call *call, Lookup *lookup, PyObject *keys, Request *request) {
  if (request_init(call, keys, request) < 0 ||
      CALL_LIBRARY(call, lookup(&call->abi, call->handle->id, &request->batch, request->results)) < 0) {
    return -1;
  }
  spread_failure(call, request);
  return 0;
}

PyObject *store_exists(Call *call, PyObject *const *args) {
  Request request;
  if (look_up(call, mooncake_go_lookup, args[0], &request) < 0) return NULL;
  return raise_misuse(call, &request) < 0 ? NULL : list_results(&request, as_bool);
}

PyObject *store_presence(Call *call, PyObject *const *args) {
  Request request;
  if (look_up(call, mooncake_go_lookup, args[0], &request) < 0) return NULL;
  return list_results(&request, as_bit);
}

PyObject *store_lookup(Call *call, PyObject *const *args) {
  Request request;
  if (look_up(call, mooncake_go_lookup, args[0], &request) < 0) return NULL;
  return list_results(&request, as_number);
}

PyObject *store_get_session_start(Call *call, PyObject *const *args) {
  Request request;
  if (look_up(call, mooncake_go_get_session_start, args[0], &request) < 0) return NULL;
  return list_results(&request, as_number);
}

PyObject *store_get_session_end(Call *call, PyObject *const *args) {
  mooncake_go_batch batch;
  if (parse_keys(&call->scratch, args[0], &batch) < 0 ||
      CALL_LIBRARY(call, mooncake_go_get_session_end(&call->abi, call->handle->id, &batch)) < 0) {
    return NULL;
  }
  return PyLong_FromLong(call->code);
}
