#include "bitwright/backend/backend.h"

#include <map>

#include "bitwright/backend/runner/backend.h"
#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/onnx/save.h"

namespace bitwright {
namespace {

std::map<std::string, BackendFactory>& backend_factories() {
  static std::map<std::string, BackendFactory> factories;
  return factories;
}

}  // namespace

std::uint64_t Backend::size_of(const Model& model) const { return saved_size(model); }

bool register_backend(std::string_view name, BackendFactory factory) noexcept {
  return backend_factories().emplace(name, factory).second;
}

std::unique_ptr<Backend> backend_for(const Target& target, const Context& context) {
  const auto& factories = backend_factories();
  if (!factories.contains(target.backend))
    fail("the target '{}' has the backend '{}'; use one of {}", target.name, target.backend,
         quoted_list(transformed(factories, [](const auto& entry) { return entry.first; })));
  const Context own = context_for(target, context);
  const RuntimeOptions& options = own.runtime.options();
  if (target.writes_tflite()) return factories.at(target.backend)(target, own);
  if (!options.runner.empty()) return make_runner(own, {.command = options.runner, .timeout = options.runner_timeout});
  // A provider is one of ONNX Runtime's.
  return factories.at(own.runtime.on_cpu() ? target.backend : std::string(default_backend))(target, own);
}

std::unique_ptr<Backend> host_backend(const Context& context) {
  Context own = context;
  own.runtime = context.runtime.on_host();
  return backend_factories().at(std::string(default_backend))({}, own);
}

std::string to_string(const Machine& machine) {
  if (machine.backend == runner_backend) return "the runner's device";
  if (machine.backend == "openvino") return fmt::format("OpenVINO {}, {}", machine.runtime, machine.cpu);
  if (machine.backend == litert_backend) return fmt::format("LiteRT {}, {}", machine.runtime, machine.cpu);
  if (machine.backend == micro_backend)
    return fmt::format("TensorFlow Lite Micro {}{}", machine.runtime,
                       machine.provider == "cpu" ? "" : ", and Vela for " + machine.provider);
  return fmt::format("ONNX Runtime {}, provider {}, {}{}", machine.runtime, machine.provider,
                     machine.emulated ? "emulated on " : "", machine.cpu);
}

}  // namespace bitwright
