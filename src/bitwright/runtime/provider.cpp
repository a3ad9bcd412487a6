#include "bitwright/runtime/provider.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/runtime/packages.h"

namespace bitwright {
namespace {

constexpr std::string_view provider_suffix = "ExecutionProvider";

/// Returns the provider's NPUs, or else its GPUs, or else its CPUs.
std::vector<const OrtEpDevice*> devices_of(const RuntimeLibrary& library, const std::string& short_name) {
  const OrtApi& api = library.api;
  const OrtEpDevice* const* devices = nullptr;
  std::size_t count = 0;
  library.check(api.GetEpDevices(library.environment, &devices, &count));
  std::map<int, std::vector<const OrtEpDevice*>, std::greater<>> by_kind;
  for (const OrtEpDevice* device : std::span(devices, count)) {
    if (short_provider_name(api.EpDevice_EpName(device)) == short_name)
      by_kind[api.HardwareDevice_Type(api.EpDevice_Device(device))].push_back(device);
  }
  return by_kind.empty() ? std::vector<const OrtEpDevice*>{} : by_kind.begin()->second;
}

void register_once(const RuntimeLibrary& library, const std::string& name, const Path& file) {
  static std::mutex mutex;
  static std::set<std::pair<const RuntimeLibrary*, std::string>> registered;
  const std::scoped_lock lock(mutex);
  if (registered.contains({&library, name})) return;
  within(fmt::format("cannot load the provider in '{}'", file.string()), [&] {
    if (!library.is_at_least("1.23")) fail("plug-ins need ONNX Runtime 1.23; upgrade it");
    library.check(library.api.RegisterExecutionProviderLibrary(library.environment, name.c_str(), file.c_str()));
  });
  registered.emplace(&library, name);
}

Provider load_plug_in(const RuntimeLibrary& library, const RuntimeOptions& options) {
  const OrtApi& api = library.api;
  std::string name = options.provider;
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
  register_once(library, name.append(provider_suffix), options.provider_library);
  const std::vector<const OrtEpDevice*> devices = devices_of(library, options.provider);
  if (devices.empty())
    fail("'{}' offers no device for a provider '{}'; check its name, and that its hardware and driver are here",
         options.provider_library.string(), options.provider);
  Provider provider{api.EpDevice_EpName(devices[0]), options.provider_options, true};
  if (options.provider != "qnn") return provider;
  provider.needs_fixed_shapes = true;
  provider.is_emulated = api.HardwareDevice_Type(api.EpDevice_Device(devices[0])) == OrtHardwareDeviceType_CPU;
  if (!provider.options.contains("backend_type"))
    provider.options.try_emplace("backend_path", options.provider_library.parent_path() / "libQnnHtp.so");
  return provider;
}

}  // namespace

std::string short_provider_name(const std::string& name) {
  std::string own = lower_case(name);
  if (own.ends_with(lower_case(std::string(provider_suffix)))) own.resize(own.size() - provider_suffix.size());
  return own;
}

std::vector<std::string> built_in_provider_names(const RuntimeLibrary& library) {
  char** names = nullptr;
  int count = 0;
  library.check(library.api.GetAvailableProviders(&names, &count));
  std::vector<std::string> all(names, names + count);
  library.check(library.api.ReleaseAvailableProviders(names, count));
  return all;
}

Provider find_provider(const RuntimeLibrary& library, RuntimeOptions& options) {
  const std::string& name = options.provider = short_provider_name(options.provider);
  if (name == "cpu" && (!options.provider_options.empty() || !options.provider_library.empty()))
    fail("the provider is cpu, which takes no options and no library; name another with --provider");
  if (name != "cpu" && !options.runner.empty()) fail("both --provider and --runner would run the result; keep one");
  const std::vector<std::string> built_in = built_in_provider_names(library);
  const auto known = std::ranges::find(built_in, name, short_provider_name);
  if (known == built_in.end() && options.provider_library.empty())
    options.provider_library = find_provider_package(options.packages, name).value_or(PackagedLibrary{}).file;
  if (known == built_in.end() && options.provider_library.empty()) {
    fail("ONNX Runtime {} has no provider '{}', only {}; {}", library.version, name,
         quoted_list(transformed(built_in, short_provider_name)),
         name == "qnn" ? "install it with \"pip install 'bitwright[qnn]'\""
                       : "name a runtime that has it with --runtime, or its plug-in with --provider-library");
  }
  if (!options.provider_library.empty()) options.provider_library = std::filesystem::absolute(options.provider_library);
  Provider provider =
      options.provider_library.empty()
          ? Provider{.name = *known, .options = options.provider_options, .needs_fixed_shapes = name == "qnn"}
          : load_plug_in(library, options);
  if (name != "qnn") return provider;
  if (!provider.options.contains("backend_type")) provider.options.try_emplace("backend_path", "libQnnHtp.so");
  // The first Q and the last DQ would else stay on the CPU.
  provider.options.try_emplace("offload_graph_io_quantization", "0");
  return provider;
}

void append_provider(const RuntimeLibrary& library, OrtSessionOptions* options, const Provider& provider) {
  const OrtApi& api = library.api;
  std::vector<const char*> keys;
  std::vector<const char*> values;
  for (const auto& [key, value] : provider.options) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  const std::string name = short_provider_name(provider.name);
  if (name == "cpu") return;
  library.check(api.AddSessionConfigEntry(options, "session.record_ep_graph_assignment_info", "1"));
  if (provider.is_plug_in) {
    const std::vector<const OrtEpDevice*> devices = devices_of(library, name);
    library.check(api.SessionOptionsAppendExecutionProvider_V2(options, library.environment, devices.data(), 1,
                                                               keys.data(), values.data(), keys.size()));
  } else if (name == "cuda") {
    const auto cuda = library.create(api.ReleaseCUDAProviderOptions, api.CreateCUDAProviderOptions);
    library.check(api.UpdateCUDAProviderOptions(cuda.get(), keys.data(), values.data(), keys.size()));
    library.check(api.SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda.get()));
  } else if (name == "tensorrt") {
    const auto tensorrt = library.create(api.ReleaseTensorRTProviderOptions, api.CreateTensorRTProviderOptions);
    library.check(api.UpdateTensorRTProviderOptions(tensorrt.get(), keys.data(), values.data(), keys.size()));
    library.check(api.SessionOptionsAppendExecutionProvider_TensorRT_V2(options, tensorrt.get()));
  } else if (name == "dnnl") {
    const auto dnnl = library.create(api.ReleaseDnnlProviderOptions, api.CreateDnnlProviderOptions);
    library.check(api.UpdateDnnlProviderOptions(dnnl.get(), keys.data(), values.data(), keys.size()));
    library.check(api.SessionOptionsAppendExecutionProvider_Dnnl(options, dnnl.get()));
  } else {
    // Every release takes these short names, and three of them are not the start of the full one.
    const std::map<std::string, std::string> odd{{"xnnpack", "XNNPACK"}, {"dml", "DML"}, {"azure", "AZURE"}};
    const std::string spelled = odd.contains(name) ? odd.at(name) : provider.name.substr(0, name.size());
    library.check(
        api.SessionOptionsAppendExecutionProvider(options, spelled.c_str(), keys.data(), values.data(), keys.size()));
  }
}

std::optional<std::vector<Fallback>> fallbacks_of(const RuntimeLibrary& library, const OrtSession* session) {
  const OrtApi& api = library.api;
  if (!library.is_at_least("1.24")) return std::nullopt;
  const OrtEpAssignedSubgraph* const* parts = nullptr;
  std::size_t count = 0;
  library.check(api.Session_GetEpGraphAssignmentInfo(session, &parts, &count));
  std::vector<Fallback> found;
  for (const OrtEpAssignedSubgraph* part : std::span(parts, count)) {
    if (library.get<const char*>(api.EpAssignedSubgraph_GetEpName, part) != Provider{}.name) continue;
    const OrtEpAssignedNode* const* nodes = nullptr;
    std::size_t size = 0;
    library.check(api.EpAssignedSubgraph_GetNodes(part, &nodes, &size));
    for (const OrtEpAssignedNode* node : std::span(nodes, size))
      found.push_back({library.get<const char*>(api.EpAssignedNode_GetName, node),
                       library.get<const char*>(api.EpAssignedNode_GetOperatorType, node)});
  }
  return found;
}

}  // namespace bitwright
