/// The runtime's C interface. Only this folder may include it.
#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string>

#include "bitwright/runtime/runtime.h"
#include "bitwright/runtime/session.h"

namespace bitwright {

/// The oldest interface that has all we use. Asking for the headers' own would shut out older libraries.
constexpr std::uint32_t api_version = 20;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

struct RuntimeLibrary {
  const OrtApi& api;
  std::string version;
  OrtEnv* environment = nullptr;
  OrtMemoryInfo* cpu_memory = nullptr;

  /// The table of a newer release goes on past the interface that we ask for.
  bool is_at_least(const char* release) const;
  /// Throws `Error` with the runtime's message.
  void check(OrtStatus* status) const;

  /// Calls a function whose last parameter receives a result, and returns that.
  template <class T, class Function, class... Args>
  T get(Function function, Args... args) const {
    T result{};
    check(function(args..., &result));
    return result;
  }

  /// The same for a new object, which `release` frees.
  template <class T, class Function, class... Args>
  Owned<T> create(void (*release)(T*), Function function, Args... args) const {
    return {get<T*>(function, args...), release};
  }

  /// Borrows the value's memory, unless it holds strings.
  Tensor view(const OrtValue* value) const;
};

/// Adds the tap operator to `options`. The result must outlive the session.
std::shared_ptr<void> register_taps(const RuntimeLibrary& library, OrtSessionOptions* options,
                                    const SessionOptions& wanted);

}  // namespace bitwright
