/// The part of OpenVINO's C interface that we use. Its library is loaded when it is first needed.
#pragma once

#include <dlfcn.h>

#include <memory>

#include "bitwright/core/error.h"
#include "bitwright/runtime/packages.h"

namespace bitwright::openvino {

/// These three have the layouts of the interface's own structures.
struct Dimensions {
  std::int64_t rank = 0;
  std::int64_t* sizes = nullptr;
};
struct NodeProfile {
  int status;
  std::int64_t microseconds;
  std::int64_t cpu_microseconds;
  const char* name;
  /// The kernel's name ends with the type of its input, as in "jit_avx2_1x1_I8".
  const char* kernel;
  const char* op;
};
struct NodeProfiles {
  NodeProfile* nodes = nullptr;
  std::size_t count = 0;
};

using Handle = std::unique_ptr<void, void (*)(void*)>;

class Library {
 public:
  static std::optional<PackagedLibrary> find(const std::vector<Path>& packages);
  /// A library stays loaded until the process ends. Throws `Error` if it is damaged or too old.
  static const Library& load(const PackagedLibrary& found);

  const std::string& version() const { return version_; }
  void* core() const { return core_; }

  template <class Signature>
  Signature* function(const char* name) const {
    void* address = dlsym(handle_, name);
    if (!address) fail("OpenVINO {} has no {}; run 'pip install -U openvino'", version_, name);
    return reinterpret_cast<Signature*>(address);
  }

  /// Throws `Error` with OpenVINO's message unless the status is 0.
  void check(int status) const;

  /// The arguments must have the very types of the function's parameters.
  template <class... Args>
  void call(const char* name, Args... args) const {
    check(function<int(Args...)>(name)(args...));
  }

  /// Calls a function whose last parameter receives a new object, which the function `free` takes back.
  template <class... Args>
  Handle create(const char* name, const char* free, Args... args) const {
    void* made = nullptr;
    call(name, args..., &made);
    return {made, function<void(void*)>(free)};
  }

 private:
  void* handle_ = nullptr;
  void* core_ = nullptr;
  std::string version_;
};

}  // namespace bitwright::openvino
