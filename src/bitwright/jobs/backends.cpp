#include "bitwright/backends.h"

#include "bitwright/backend/litert/runtimes.h"
#include "bitwright/backend/openvino/library.h"

namespace bitwright {

BackendList list_backends(const RuntimeOptions& options) {
  BackendInfo host{.name = "onnxruntime", .use = "the default", .install = "pip install onnxruntime"};
  try {
    const Runtime runtime({.library = options.library});
    host.version = runtime.version();
    host.providers = runtime.built_in_providers();
  } catch (const Error&) {
    if (!options.library.empty()) throw;
  }
  const auto version_of = [](const std::optional<PackagedLibrary>& found) {
    return found ? std::optional(found->version) : std::nullopt;
  };
  const std::vector<Path> packages = package_folders(options);
  const litert::Runtimes small(options);
  return {{host,
           {"qnn",
            "--target qnn --provider qnn",
            version_of(find_provider_package(packages, "qnn")),
            {},
            "pip install 'bitwright[qnn]'"},
           {"openvino",
            "--target openvino",
            version_of(openvino::Library::find(packages)),
            {},
            "pip install 'bitwright[openvino]'"},
           {"litert", "--target litert", small.version("litert"), {}, litert::install_command},
           {"tflite-micro", "--target tflite-micro", small.version("tflite-micro"), {}, litert::install_command},
           {"vela", "--target ethos-u", small.version("vela"), {}, litert::install_command}}};
}

}  // namespace bitwright
