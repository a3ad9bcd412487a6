#include "bitwright/runtime/session.h"

#include <chrono>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/platform.h"
#include "bitwright/onnx/save.h"
#include "bitwright/runtime/api.h"
#include "bitwright/runtime/fixed_draws.h"
#include "bitwright/runtime/provider.h"

namespace bitwright {
namespace {

Owned<OrtValue> to_value(const RuntimeLibrary& library, const Tensor& tensor) {
  const OrtApi& api = library.api;
  const auto type = static_cast<ONNXTensorElementDataType>(tensor.type());
  const Shape& shape = tensor.shape();
  if (tensor.type() != ElemType::string) {
    // The runtime only reads its inputs.
    void* data = const_cast<char*>(tensor.bytes().data());
    return library.create(api.ReleaseValue, api.CreateTensorWithDataAsOrtValue, library.cpu_memory, data,
                          tensor.bytes().size(), shape.data(), shape.size(), type);
  }
  auto* allocator = library.get<OrtAllocator*>(api.GetAllocatorWithDefaultOptions);
  auto value =
      library.create(api.ReleaseValue, api.CreateTensorAsOrtValue, allocator, shape.data(), shape.size(), type);
  const auto texts = transformed(tensor.strings(), [](const std::string& text) { return text.c_str(); });
  library.check(api.FillStringTensor(value.get(), texts.data(), texts.size()));
  return value;
}

Owned<OrtSessionOptions> session_options(const Runtime& runtime, const SessionOptions& wanted) {
  const RuntimeLibrary& library = runtime.library();
  const OrtApi& api = library.api;
  auto options = library.create(api.ReleaseSessionOptions, api.CreateSessionOptions);
  library.check(api.SetIntraOpNumThreads(options.get(), 1));
  library.check(api.SetSessionLogSeverityLevel(options.get(), ORT_LOGGING_LEVEL_FATAL));
  if (!wanted.optimize) library.check(api.SetSessionGraphOptimizationLevel(options.get(), ORT_DISABLE_ALL));
  if (!wanted.optimized_model.empty()) {
    library.check(api.SetOptimizedModelFilePath(options.get(), wanted.optimized_model.c_str()));
    library.check(
        api.AddSessionConfigEntry(options.get(), "session.optimized_model_external_initializers_file_name", "weights"));
  }
  const bool simulates = runtime.options().simulates;
  if (simulates) library.check(api.AddSessionConfigEntry(options.get(), "session.disable_quant_qdq", "1"));
  if (simulates || wanted.exact_products)
    library.check(api.AddSessionConfigEntry(options.get(), "session.x64quantprecision", "1"));
  if (!wanted.keeps_memory) {
    library.check(api.DisableCpuMemArena(options.get()));
    library.check(api.DisableMemPattern(options.get()));
  }
  if (wanted.borrows_weights)
    library.check(api.AddSessionConfigEntry(options.get(), "session.disable_prepacking", "1"));
  if (!wanted.profile_folder.empty())
    library.check(api.EnableProfiling(options.get(), (wanted.profile_folder / "profile").c_str()));
  for (const Path& custom : runtime.options().custom_ops) {
    within(fmt::format("cannot load the custom operators in '{}'", custom.string()), [&] {
      library.check(api.RegisterCustomOpsLibrary_V2(options.get(), std::filesystem::absolute(custom).c_str()));
    });
  }
  if (wanted.is_deployed || runtime.can_observe())
    within(fmt::format("the provider '{}'", runtime.options().provider),
           [&] { append_provider(library, options.get(), runtime.provider()); });
  return options;
}

/// The CPU provider drops a Relu before such a Q, as if its zero point were its least code. A Min hides the two from
/// it.
void keep_clamps_before_float8(Model& model) {
  for (const NodeId id : model.nodes()) {
    const ValueId input = model[id].input(0);
    const ValueId zero = model[id].input(2);
    if (!model[id].is("QuantizeLinear") || zero == ValueId::none || model[zero].type.elem != ElemType::float8 ||
        model.constant(input) || model[input].type.elem != ElemType::float32)
      continue;
    const GraphId scope = model[id].scope;
    const ValueId kept = model.add_value(scope, model[input].name + "_kept", model[input].type);
    model.insert_before(id, {"Min", {input, model.add_constant(scope, "infinity", Tensor::scalar(HUGE_VALF))}, {kept}});
    model.set_input({id, 0}, kept);
  }
}

/// Loading a large model is the peak of a job's memory, and leaves much behind that is free.
class LoadingMemory {
 public:
  explicit LoadingMemory(std::uint64_t bytes) : is_large_(bytes > std::uint64_t{4} << 20) {
    if (is_large_) trim_heap();
  }
  LoadingMemory(const LoadingMemory&) = delete;
  LoadingMemory& operator=(const LoadingMemory&) = delete;
  ~LoadingMemory() {
    if (is_large_) trim_heap();
  }

 private:
  bool is_large_;
  std::shared_ptr<void> dropping_ = is_large_ ? keep_dropping_pages() : nullptr;
};

}  // namespace

Loadable Loadable::of(Model model, const Runtime& runtime, const SessionOptions& options) {
  if (runtime.on_cpu() || !options.is_deployed) keep_clamps_before_float8(model);
  if (!runtime.options().simulates && !options.exact_products) return of(model, options.as_saved);
  // For exact products the runtime makes signed constants unsigned, and newer ones fail on a shared constant.
  for (const NodeId id : model.nodes()) {
    for (int slot = 0; slot < std::ssize(model[id].inputs); ++slot) {
      const ValueId input = model[id].inputs[slot];
      if (const Tensor* codes = model.constant(input);
          codes && codes->type() == ElemType::int8 && model[input].uses.size() > 1)
        model.set_input({id, slot}, model.add_constant(model[input].scope, model[input].name, *codes));
    }
  }
  return of(model, options.as_saved);
}

Loadable Loadable::of(const Model& model, bool as_saved) {
  const auto fixed = draws_random_numbers(model) ? std::optional(with_fixed_draws(model)) : std::nullopt;
  const Model& own = fixed ? *fixed : model;
  SplitModel split = as_saved && fits_one_file(own) ? SplitModel{serialize(own)} : serialize_without_weights(own);
  return {Bytes::adopt(std::move(split.proto)), std::move(split.weights), transformed(model.outputs(), &Port::name),
          model.source.name, std::move(split.of_layers)};
}

Tensor RuntimeLibrary::view(const OrtValue* value) const {
  if (get<int>(api.HasValue, value) == 0 || get<int>(api.IsTensor, value) == 0) return {};
  const auto info = create(api.ReleaseTensorTypeAndShapeInfo, api.GetTensorTypeAndShape, value);
  const auto type = static_cast<ElemType>(get<ONNXTensorElementDataType>(api.GetTensorElementType, info.get()));
  Shape shape(get<std::size_t>(api.GetDimensionsCount, info.get()));
  check(api.GetDimensions(info.get(), shape.data(), shape.size()));
  if (type == ElemType::string) {
    std::vector<std::string> strings(element_count(shape));
    for (std::size_t i = 0; i < strings.size(); ++i) {
      strings[i].resize(get<std::size_t>(api.GetStringTensorElementLength, value, i));
      check(api.GetStringTensorElement(value, strings[i].size(), i, strings[i].data()));
    }
    return {shape, std::move(strings)};
  }
  if (bit_width(type) == 0) return {};
  const auto* data = static_cast<const char*>(get<void*>(api.GetTensorMutableData, const_cast<OrtValue*>(value)));
  return {type, shape, Bytes{nullptr, {data, byte_count(type, shape)}}};
}

struct Session::State {
  State(const Runtime& runtime, std::vector<std::string> outputs, const std::stop_token& token)
      : library(runtime.library()),
        run_options(library.create(library.api.ReleaseRunOptions, library.api.CreateRunOptions)),
        stop(token),
        on_stop(token, [this] { library.check(library.api.RunOptionsSetTerminate(run_options.get())); }),
        output_names(std::move(outputs)),
        on_cpu(runtime.on_cpu()) {}

  std::vector<Owned<OrtValue>> run(const Feeds& feeds) const {
    std::vector<Owned<OrtValue>> owned_inputs;
    std::vector<const OrtValue*> inputs;
    std::vector<const char*> input_names;
    for (const auto& [name, tensor] : feeds) {
      inputs.push_back(owned_inputs.emplace_back(to_value(library, tensor)).get());
      input_names.push_back(name.c_str());
    }
    const auto names = transformed(output_names, [](const std::string& name) { return name.c_str(); });
    std::vector<OrtValue*> outputs(names.size());
    const auto dropping = borrows_weights ? keep_dropping_pages() : nullptr;
    OrtStatus* status = library.api.Run(session.get(), run_options.get(), input_names.data(), inputs.data(),
                                        inputs.size(), names.data(), names.size(), outputs.data());
    if (status && stop.stop_requested()) {
      library.api.ReleaseStatus(status);
      throw Cancelled();
    }
    library.check(status);
    std::vector<Owned<OrtValue>> results;
    for (OrtValue* output : outputs) results.emplace_back(output, library.api.ReleaseValue);
    return results;
  }

  const RuntimeLibrary& library;
  Owned<OrtRunOptions> run_options;
  std::stop_token stop;
  std::stop_callback<std::function<void()>> on_stop;
  std::vector<std::string> output_names;
  bool on_cpu;
  bool borrows_weights = false;
  /// These outlive the session, which may point into them.
  std::shared_ptr<void> taps;
  std::vector<NamedTensor> weights;
  std::vector<Owned<OrtValue>> weight_values;
  Owned<OrtSession> session{nullptr, nullptr};
};

Session::Session(const Runtime& runtime, const Model& model, const SessionOptions& options)
    : Session(runtime, Loadable::of(model, runtime, options), options) {}

Session::Session(const Runtime& runtime, const Loadable& model, const SessionOptions& options)
    : state_(std::make_shared<State>(runtime, model.outputs, options.stop)) {
  const RuntimeLibrary& library = runtime.library();
  const OrtApi& api = library.api;
  const auto ort_options = session_options(runtime, options);
  if (options.listener || options.editor) state_->taps = register_taps(library, ort_options.get(), options);

  state_->weights = model.weights;
  state_->borrows_weights = options.borrows_weights;
  std::uint64_t bytes = model.proto.view.size();
  for (const auto& [name, tensor] : model.weights) bytes += byte_count(tensor.type(), tensor.shape());
  const LoadingMemory memory(bytes);
  for (const auto& [name, tensor] : state_->weights) {
    const char* key = name.c_str();
    const OrtValue* value = state_->weight_values.emplace_back(to_value(library, tensor)).get();
    library.check(api.AddExternalInitializers(ort_options.get(), &key, &value, 1));
    // The runtime may transpose other constants under their own names, and would then still read ours.
    if (options.borrows_weights && (!options.optimize || model.of_layers.contains(name)))
      library.check(api.AddInitializer(ort_options.get(), key, value));
  }
  state_->session =
      library.create(api.ReleaseSession, api.CreateSessionFromArray, library.environment,
                     static_cast<const void*>(model.proto.view.data()), model.proto.view.size(), ort_options.get());
}

Session Session::of_file(const Runtime& runtime, const Path& file, std::vector<std::string> outputs,
                         const std::stop_token& stop) {
  const RuntimeLibrary& library = runtime.library();
  const auto state = std::make_shared<State>(runtime, std::move(outputs), stop);
  // The heap is not trimmed here, since the memory that is measured must be that of a user's process.
  state->session = library.create(library.api.ReleaseSession, library.api.CreateSession, library.environment,
                                  file.c_str(), session_options(runtime, {.is_deployed = true}).get());
  return Session(state);
}

std::vector<Tensor> Session::run(const Feeds& feeds) const {
  std::vector<Tensor> results;
  for (const auto& value : state_->run(feeds)) {
    const Tensor borrowed = state_->library.view(value.get());
    const bool borrows = bit_width(borrowed.type()) > 0;
    results.push_back(borrows ? Tensor(borrowed.type(), borrowed.shape(), Bytes::adopt(std::string(borrowed.bytes())))
                              : borrowed);
  }
  return results;
}

Path Session::end_profile() const {
  const RuntimeLibrary& library = state_->library;
  auto* allocator = library.get<OrtAllocator*>(library.api.GetAllocatorWithDefaultOptions);
  char* name = library.get<char*>(library.api.SessionEndProfiling, state_->session.get(), allocator);
  Path file = name;
  library.check(library.api.AllocatorFree(allocator, name));
  return file;
}

std::optional<std::vector<Fallback>> Session::fallbacks() const {
  return state_->on_cpu ? std::nullopt : fallbacks_of(state_->library, state_->session.get());
}

double Session::time(const Feeds& feeds) const {
  const auto start = std::chrono::steady_clock::now();
  state_->run(feeds);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace bitwright
