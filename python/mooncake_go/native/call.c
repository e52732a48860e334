/* One call into the library: the GIL, signals, fork and errors. */
#include "binding.h"

/* Python runs signal handlers only on the main thread, and only when asked. */
static int interrupted(void *user) {
  Call *call = user;
  if (call->stopped || PyThread_get_thread_ident() != main_thread) return call->stopped;

  Handle *handle = call->handle;
  PyEval_RestoreThread(call->thread);
  if (handle) handle->calls_under_handlers++;
  bool raised = PyErr_CheckSignals() < 0;
  if (handle) handle->calls_under_handlers--;
  call->stopped = raised || (handle && handle->close_wanted);
  PyEval_SaveThread();
  return call->stopped;
}

int call_begin(Call *call, Handle *handle) {
  call->abi.interrupted = PyThread_get_thread_ident() == main_thread ? interrupted : NULL;
  call->abi.user = call;
  call->abi.message[0] = '\0';
  call->handle = handle;
  atomic_init(&call->stopped, 0);
  scratch_init(&call->scratch);
  if (mooncake_go_forked()) {
    PyErr_SetNone(forked_error);
    return -1;
  }
  return 0;
}

PyObject *call_end(Call *call, PyObject *result) {
  scratch_release(&call->scratch);
  return result;
}

int call_returned(Call *call, int32_t code) {
  PyEval_RestoreThread(call->thread);
  call->code = code;
  if (!call->stopped) return 0;

  if (call->handle && call->handle->close_wanted) {
    close_handle(call->handle);
    call->code = MOONCAKE_GO_CLOSED;
    strcpy(call->abi.message, "a signal handler closed the store");
  }
  return PyErr_Occurred() ? -1 : 0;
}

void close_handle(Handle *handle) {
  if (handle->calls_under_handlers && PyThread_get_thread_ident() == main_thread) {
    handle->close_wanted = true;
    return;
  }
  handle->close_wanted = false;
  PyThreadState *thread = PyEval_SaveThread();
  mooncake_go_close(NULL, handle->id);
  PyEval_RestoreThread(thread);
}

PyObject *call_message(Call *call) {
  /* A long message may have been cut inside a character. */
  return PyUnicode_DecodeUTF8(call->abi.message, strlen(call->abi.message), "replace");
}

int call_raise(Call *call, int32_t code) {
  if (code == MOONCAKE_GO_OK) return 0;
  PyObject *error = PyObject_CallFunction(error_for, "iN", code, call_message(call));
  if (error) {
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_DECREF(error);
  }
  return -1;
}

PyObject *take_text(int status, char **text) {
  PyObject *result = status < 0 ? NULL : PyUnicode_DecodeUTF8(*text, strlen(*text), "replace");
  if (*text) mooncake_go_free(*text);
  return result;
}
