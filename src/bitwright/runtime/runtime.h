/// ONNX Runtime, loaded when it is first needed.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "bitwright/core/files.h"
#include "bitwright/plan/config.h"

namespace bitwright {

struct RuntimeOptions {
  /// The runtime's shared library, or a folder that holds it. If empty: what `BITWRIGHT_RUNTIME` names, or else the
  /// one that the build installed.
  Path library;
  /// Results are judged on this execution provider, which is built in or a plug-in. Any letter case will do.
  std::string provider = "cpu";
  /// Libraries that hold the model's custom operators.
  std::vector<Path> custom_ops;
  /// Computes what a quantized graph says, as hardware that is not here would: Q and DQ are not fused, and no product
  /// saturates. Such runs say nothing about speed.
  bool simulates = false;
  std::map<std::string, std::string> provider_options;
  /// The provider's plug-in. If this is empty, one is looked for among the packages.
  Path provider_library;
  /// This command runs results on a device; docs/runtimes.md says how. A call of it may take that many seconds.
  std::string runner;
  double runner_timeout = 300;
  /// Python's packages are in these folders. If there are none: those in `BITWRIGHT_PACKAGES`, or else the one that
  /// holds the runtime.
  std::vector<Path> packages;
  /// This Python has LiteRT, Micro and Vela. The default is the one in BITWRIGHT_PYTHON.
  Path python;
};

struct Provider {
  /// The runtime knows it by this name, such as "QNNExecutionProvider".
  std::string name = "CPUExecutionProvider";
  std::map<std::string, std::string> options;
  bool is_plug_in = false;
  /// It computes what its hardware would, on the CPU.
  bool is_emulated = false;
  /// It leaves a graph with free dimensions to the CPU.
  bool needs_fixed_shapes = false;
};

struct RuntimeLibrary;

/// A cheap handle. A library stays loaded until the process ends.
class Runtime {
 public:
  /// Throws `Error` if the library is missing or too old, or lacks the provider.
  explicit Runtime(RuntimeOptions options);
  Runtime() : Runtime(RuntimeOptions{}) {}

  const RuntimeOptions& options() const { return options_; }
  const RuntimeLibrary& library() const { return *library_; }
  std::string version() const;
  /// Older releases have blocks only for matrix products, and only of 4 bits.
  bool has_all_block_kernels() const;
  bool on_cpu() const { return options_.provider == "cpu"; }
  const Provider& provider() const { return provider_; }
  /// Returns the names of the providers that are built in, as `--provider` takes them.
  std::vector<std::string> built_in_providers() const;
  /// Only these two providers compute floats as the graph says, and bear a graph that is cut up by taps.
  bool can_observe() const { return on_cpu() || options_.provider == "cuda"; }
  /// Returns this runtime without its runner, and on the CPU unless its provider can observe.
  Runtime on_host() const;
  Runtime simulating(bool simulates = true) const {
    Runtime copy = *this;
    copy.options_.simulates = simulates;
    return copy;
  }

 private:
  RuntimeOptions options_;
  const RuntimeLibrary* library_;
  Provider provider_;
};

/// Whether this machine is such hardware.
bool runs_on(Hardware hardware);

}  // namespace bitwright
