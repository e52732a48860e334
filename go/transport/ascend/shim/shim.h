/* HIXL's C++ interface as C. Each function returns HIXL's status, or HIXL_THROWN. */
#include <stddef.h>
#include <stdint.h>

enum { HIXL_THROWN = -2, HIXL_NOT_CONNECTED = 103902 };
enum { HIXL_DEVICE = 0, HIXL_HOST = 1 };
enum { HIXL_READ = 0, HIXL_WRITE = 1 };

typedef struct { /* hixl::TransferOpDesc */
  uintptr_t local, remote;
  size_t length;
} hixl_span;

/* Each is the result, the symbol, and the parameters. Engines and registrations are integers. */
#define HIXL_SHIM_FUNCTIONS(X)                                                            \
  /* These take a library, and give the name of a function that it lacks, or NULL. */     \
  X(int, hixl_shim_bind, void *, const char **)                                           \
  X(int, hixl_shim_bind_allocator, void *, const char **)                                 \
  /* The text of this thread's last exception. */                                         \
  X(int, hixl_shim_thrown, const char **)                                                 \
  X(int, hixl_shim_has_client_server, int32_t *)                                          \
  X(int, hixl_shim_allocate, size_t, uintptr_t *)                                         \
  X(int, hixl_shim_free, uintptr_t)                                                       \
  /* A name, and options as keys and values in turn, each ending in NUL, then one more. */ \
  X(int, hixl_shim_open, const char *, const char *, uintptr_t *)                         \
  X(int, hixl_shim_close, uintptr_t)                                                      \
  X(int, hixl_shim_register, uintptr_t, uintptr_t, size_t, int, uintptr_t *)              \
  X(int, hixl_shim_deregister, uintptr_t, uintptr_t)                                      \
  X(int, hixl_shim_connect, uintptr_t, const char *, int32_t)                             \
  X(int, hixl_shim_disconnect, uintptr_t, const char *, int32_t)                          \
  X(int, hixl_shim_transfer, uintptr_t, const char *, int, const hixl_span *, size_t, int32_t)
