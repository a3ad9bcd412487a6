#include "bitwright/runtime/runtime.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <mutex>

#include "bitwright/core/build_info.h"
#include "bitwright/core/error.h"
#include "bitwright/core/platform.h"
#include "bitwright/runtime/api.h"
#include "bitwright/runtime/packages.h"
#include "bitwright/runtime/provider.h"

namespace bitwright {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view remedy =
    "name the libonnxruntime.so of 'pip install onnxruntime', or its folder, with --runtime";

Path find_library(Path place) {
  if (const char* named = std::getenv("BITWRIGHT_RUNTIME"); place.empty() && named) place = named;
  if (place.empty()) place = built_with_runtime_folder();
  if (place.empty()) fail("ONNX Runtime is not installed; {}", remedy);
  std::error_code error;
  if (!fs::is_directory(place, error)) return fs::absolute(place, error);
  for (const Path& folder : {place, place / "capi", place / "lib"}) {
    for (const auto& entry : fs::directory_iterator(folder, error)) {
      if (entry.path().filename().string().starts_with("libonnxruntime.so")) return entry.path();
    }
  }
  fail("there is no ONNX Runtime library in '{}'; {}", place.string(), remedy);
}

const RuntimeLibrary* load_library(const Path& path) {
  // The first usage report leaves before any call of ours could switch it off.
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle ? dlsym(handle, "OrtGetApiBase") : nullptr;
  if (!entry) fail("cannot load ONNX Runtime: {}; {}", dlerror(), remedy);
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const OrtApi* api = base->GetApi(api_version);
  if (!api)
    fail("'{}' is ONNX Runtime {}; install 1.{} or later, with 'pip install -U onnxruntime'", path.string(),
         base->GetVersionString(), api_version);

  auto library = std::make_unique<RuntimeLibrary>(*api, base->GetVersionString());
  library->environment = library->get<OrtEnv*>(api->CreateEnv, ORT_LOGGING_LEVEL_FATAL, "bitwright");
  library->check(api->DisableTelemetryEvents(library->environment));
  library->cpu_memory = library->get<OrtMemoryInfo*>(api->CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault);
  return library.release();
}

const RuntimeLibrary* shared_library(const Path& path) {
  static std::mutex mutex;
  // Never destroyed: the runtime's own statics may be gone by then.
  static auto& loaded = *new std::map<Path, const RuntimeLibrary*>;
  const std::scoped_lock lock(mutex);
  if (!loaded[path]) loaded[path] = load_library(path);
  return loaded[path];
}

}  // namespace

bool RuntimeLibrary::is_at_least(const char* release) const { return !counts_before(version, release); }

void RuntimeLibrary::check(OrtStatus* status) const {
  if (!status) return;
  const Owned<OrtStatus> owned(status, api.ReleaseStatus);
  std::string message = api.GetErrorMessage(status);
  message.erase(message.find_last_not_of(" \n.") + 1);
  throw Error(message);
}

Runtime::Runtime(RuntimeOptions options)
    : options_(std::move(options)), library_(shared_library(find_library(options_.library))) {
  options_.packages = package_folders(options_);
  provider_ = find_provider(*library_, options_);
}

std::vector<std::string> Runtime::built_in_providers() const {
  return transformed(built_in_provider_names(*library_), short_provider_name);
}

Runtime Runtime::on_host() const {
  Runtime host = *this;
  host.options_.runner.clear();
  if (can_observe()) return host;
  host.provider_ = {};
  host.options_.provider = "cpu";
  host.options_.provider_options.clear();
  host.options_.provider_library.clear();
  return host;
}

std::string Runtime::version() const { return library_->version; }

bool Runtime::has_all_block_kernels() const { return library_->is_at_least("1.23"); }

bool runs_on(Hardware hardware) {
#ifdef __aarch64__
  return hardware == Hardware::cpu || hardware == Hardware::arm64;
#else
  // The runtime asks the processor too. Under an emulator, /proc/cpuinfo describes another one.
  const bool has_vnni = __builtin_cpu_supports("avx512vnni") || __builtin_cpu_supports("avxvnni");
  return hardware == Hardware::cpu || (hardware == Hardware::x86_vnni && has_vnni);
#endif
}

}  // namespace bitwright
