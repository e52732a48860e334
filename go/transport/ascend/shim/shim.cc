// libmooncake_go_hixl.so, which is opened only for protocol "ascend". It needs no header of
// CANN's: it finds HIXL's functions by their mangled names, which are the same from CANN 8.5 on
// and under both ABIs of libstdc++. A method takes its object as the first argument.
#include "shim.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <exception>
#include <map>
#include <memory>
#include <vector>

#ifndef __GLIBCXX__
#error "HIXL takes the containers of libstdc++, and no other library's"
#endif

#define DECLARE(result, name, ...) extern "C" __attribute__((visibility("default"))) result name(__VA_ARGS__);
HIXL_SHIM_FUNCTIONS(DECLARE)

namespace {

using Status = uint32_t;

// ge::AscendString, which the vendor's functions fill and compare.
struct String {
  explicit String(const char *text);
  bool operator<(const String &other) const;
  std::shared_ptr<void> text;
};

// hixl::Hixl is one pointer today.
struct Engine {
  void *room[64];
};

struct MemDesc {
  uintptr_t address;
  size_t length;
  uint8_t reserved[128];
};

using Options = std::map<String, String>;
using Spans = std::vector<hixl_span>;

void (*fill_string)(String *, const char *);
bool (*is_before)(const String *, const String &);
void (*construct)(Engine *);
void (*destruct)(Engine *);
Status (*initialize)(Engine *, const String &, const Options &);
void (*finalize)(Engine *);
Status (*register_mem)(Engine *, const MemDesc &, int, uintptr_t &);
Status (*deregister_mem)(Engine *, uintptr_t);
Status (*connect)(Engine *, const String &, int32_t);
Status (*disconnect)(Engine *, const String &, int32_t);
Status (*transfer_sync)(Engine *, const String &, int, const Spans &, int32_t);
Status (*get_capability)(int32_t, int32_t &);  // from CANN 9.1
Status (*malloc_mem)(int, size_t, uintptr_t *);
Status (*free_mem)(uintptr_t);

String::String(const char *text) { fill_string(this, text); }
bool String::operator<(const String &other) const { return is_before(this, other); }

struct Binder {
  void *library;
  const char *missing;

  template <class Function>
  void operator()(Function *&function, const char *name) {
    function = reinterpret_cast<Function *>(dlsym(library, name));
    if (!function && !missing) missing = name;
  }
};

thread_local char thrown[256];

template <class Call>
int Contain(Call call) {
  try {
    return call();
  } catch (const std::exception &error) {
    snprintf(thrown, sizeof thrown, "%s", error.what());
  } catch (...) {
    snprintf(thrown, sizeof thrown, "an unknown exception");
  }
  return HIXL_THROWN;
}

Engine *At(uintptr_t engine) { return reinterpret_cast<Engine *>(engine); }

const char *Next(const char *text) { return text + strlen(text) + 1; }

}  // namespace

int hixl_shim_bind(void *library, const char **missing) {
  Binder bind = {library, nullptr};
  bind(fill_string, "_ZN2ge12AscendStringC1EPKc");
  bind(is_before, "_ZNK2ge12AscendStringltERKS0_");
  bind(construct, "_ZN4hixl4HixlC1Ev");
  bind(destruct, "_ZN4hixl4HixlD1Ev");
  bind(initialize, "_ZN4hixl4Hixl10InitializeERKN2ge12AscendStringERKSt3mapIS2_S2_St4lessIS2_ESaISt4pairIS3_S2_EEE");
  bind(finalize, "_ZN4hixl4Hixl8FinalizeEv");
  bind(register_mem, "_ZN4hixl4Hixl11RegisterMemERKNS_7MemDescENS_7MemTypeERPv");
  bind(deregister_mem, "_ZN4hixl4Hixl13DeregisterMemEPv");
  bind(connect, "_ZN4hixl4Hixl7ConnectERKN2ge12AscendStringEi");
  bind(disconnect, "_ZN4hixl4Hixl10DisconnectERKN2ge12AscendStringEi");
  bind(transfer_sync,
       "_ZN4hixl4Hixl12TransferSyncERKN2ge12AscendStringENS_10TransferOpERKSt6vectorINS_14TransferOpDescESaIS7_EEi");
  *missing = bind.missing;
  bind(get_capability, "_ZN4hixl4Hixl13GetCapabilityENS_11FeatureTypeERi");
  return 0;
}

int hixl_shim_bind_allocator(void *library, const char **missing) {
  Binder bind = {library, nullptr};
  bind(malloc_mem, "_ZN4adxl10AdxlEngine9MallocMemENS_7MemTypeEmPPv");
  bind(free_mem, "_ZN4adxl10AdxlEngine7FreeMemEPv");
  *missing = bind.missing;
  return 0;
}

int hixl_shim_thrown(const char **text) {
  *text = thrown;
  return 0;
}

int hixl_shim_has_client_server(int32_t *answer) {
  const int32_t client_server_comm = 1;
  return Contain([&] { return get_capability ? get_capability(client_server_comm, *answer) : 0; });
}

int hixl_shim_allocate(size_t size, uintptr_t *address) {
  return Contain([&] { return malloc_mem(HIXL_HOST, size, address); });
}

int hixl_shim_free(uintptr_t address) {
  return Contain([&] { return free_mem(address); });
}

int hixl_shim_open(const char *name, const char *packed, uintptr_t *engine) {
  int status = Contain([&] {
    Options options;
    for (const char *key = packed; *key; key = Next(Next(key))) options.emplace(String(key), String(Next(key)));
    std::unique_ptr<Engine> made(new Engine());
    construct(made.get());
    *engine = reinterpret_cast<uintptr_t>(made.release());
    return initialize(At(*engine), String(name), options);
  });
  if (status && *engine) hixl_shim_close(*engine);
  return status;
}

int hixl_shim_close(uintptr_t engine) {
  return Contain([&] {
    finalize(At(engine));
    destruct(At(engine));
    delete At(engine);
    return 0;
  });
}

int hixl_shim_register(uintptr_t engine, uintptr_t address, size_t length, int type, uintptr_t *handle) {
  return Contain([&] { return register_mem(At(engine), MemDesc{address, length, {}}, type, *handle); });
}

int hixl_shim_deregister(uintptr_t engine, uintptr_t handle) {
  return Contain([&] { return deregister_mem(At(engine), handle); });
}

int hixl_shim_connect(uintptr_t engine, const char *remote, int32_t ms) {
  return Contain([&] { return connect(At(engine), String(remote), ms); });
}

int hixl_shim_disconnect(uintptr_t engine, const char *remote, int32_t ms) {
  return Contain([&] { return disconnect(At(engine), String(remote), ms); });
}

int hixl_shim_transfer(uintptr_t engine, const char *remote, int op, const hixl_span *spans, size_t count, int32_t ms) {
  return Contain([&] { return transfer_sync(At(engine), String(remote), op, Spans(spans, spans + count), ms); });
}
