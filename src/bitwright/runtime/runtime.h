/// ONNX Runtime, loaded when it is first needed.
#pragma once

#include <string>
#include <vector>

#include "bitwright/core/files.h"
#include "bitwright/plan/config.h"

namespace bitwright {

struct RuntimeOptions {
  /// The runtime's shared library, or a folder that holds it. If empty: what `BITWRIGHT_RUNTIME` names, or else the
  /// one that the build installed.
  Path library;
  /// An execution provider: "cpu", "cuda", "tensorrt", or a name that the runtime knows, such as "XNNPACK".
  std::string provider = "cpu";
  /// Libraries that hold the model's custom operators.
  std::vector<Path> custom_ops;
  /// Computes what a quantized graph says, as hardware that is not here would: Q and DQ are not fused, and no product
  /// saturates. Such runs say nothing about speed.
  bool simulates = false;
};

struct RuntimeLibrary;

/// A cheap handle. A library stays loaded until the process ends.
class Runtime {
 public:
  /// Throws `Error` if the library is missing or too old.
  explicit Runtime(RuntimeOptions options);
  Runtime() : Runtime(RuntimeOptions{}) {}

  const RuntimeOptions& options() const { return options_; }
  const RuntimeLibrary& library() const { return *library_; }
  std::string version() const;
  /// Older releases have blocks only for matrix products, and only of 4 bits.
  bool has_all_block_kernels() const;
  bool on_cpu() const { return options_.provider == "cpu"; }
  Runtime simulating() const {
    Runtime copy = *this;
    copy.options_.simulates = true;
    return copy;
  }

 private:
  RuntimeOptions options_;
  const RuntimeLibrary* library_;
};

/// The processor's name, as it gives it.
std::string cpu_name();

/// Whether this machine is such hardware.
bool runs_on(Hardware hardware);

}  // namespace bitwright
