// Compiles only if our declarations of a vendor's functions agree with its header.
#include <type_traits>

// Ours may be an integer for a handle. Where ours points, theirs points at as many bytes.
template <class Ours, class Theirs>
constexpr bool Alike() {
  if constexpr (std::is_pointer_v<Ours>) {
    using Target = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_void_v<Target>) {
      return true;
    } else {
      return std::is_pointer_v<Theirs> && Alike<std::remove_pointer_t<Ours>, Target>();
    }
  } else {
    return sizeof(Ours) == sizeof(Theirs);
  }
}

template <class Result, class... Ours, class Answer, class... Theirs>
constexpr bool SameCall(Result (*)(Ours...), Answer (*)(Theirs...)) {
  return Alike<Result, Answer>() && (Alike<Ours, Theirs>() && ...);
}

#define CONSTANT(name, value) static_assert(name == value, #name);
#define FUNCTION(result, name, ...) static_assert(SameCall((result(*)(__VA_ARGS__))0, (decltype(&name))0), #name);
#define FIELD(ours, theirs, name) static_assert(offsetof(ours, name) == offsetof(theirs, name), #name);

#ifdef CUDA
#define __CUDA_API_VERSION_INTERNAL  // declares each symbol under its own name
#include <cuda.h>

#include "cuda_api.h"
CUDA_CONSTANTS(CONSTANT)
CUDA_FUNCTIONS(FUNCTION)
CUDA_OPTIONAL_FUNCTIONS(FUNCTION)
CUDA_12_8_FUNCTIONS(FUNCTION)
CUDA_13_FUNCTIONS(FUNCTION)
FIELD(cuda_copy_attributes, CUmemcpyAttributes, srcAccessOrder)
#else
#include <acl/acl_rt.h>
#include <acl/error_codes/rt_error_codes.h>

#include "acl_api.h"
#define TEXT_FUNCTION(name) static_assert(std::is_same_v<decltype(name), const char *()>, #name);
ACL_CONSTANTS(CONSTANT)
ACL_FUNCTIONS(FUNCTION)
ACL_OPTIONAL_FUNCTIONS(FUNCTION)
ACL_TEXT_FUNCTIONS(TEXT_FUNCTION)
FIELD(acl_location, aclrtMemLocation, type)
FIELD(acl_pointer_attributes, aclrtPtrAttributes, location)
FIELD(acl_copy_attributes, aclrtMemcpyBatchAttr, srcLoc)
#endif
