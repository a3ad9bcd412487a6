#include "bitwright/backend/openvino/compiled_model.h"

#include <algorithm>
#include <chrono>

#include "bitwright/core/text.h"
#include "bitwright/onnx/save.h"
#include "bitwright/runtime/fixed_draws.h"

namespace bitwright::openvino {
namespace {

constexpr auto type_numbers = [] {
  using enum ElemType;
  return std::to_array<std::pair<ElemType, int>>({{boolean, 1},
                                                  {bfloat16, 2},
                                                  {float16, 3},
                                                  {float32, 4},
                                                  {float64, 5},
                                                  {int8, 7},
                                                  {int16, 8},
                                                  {int32, 9},
                                                  {int64, 10},
                                                  {uint8, 16},
                                                  {uint16, 17},
                                                  {uint32, 18},
                                                  {uint64, 19}});
}();
using TypeNumber = decltype(type_numbers)::value_type;

Handle read_model(const Library& library, const Model& model, const TemporaryFolder& folder) {
  const Path file = folder.path() / "model.onnx";
  StagedFiles files;
  stage_onnx(files, draws_random_numbers(model) ? with_fixed_draws(model) : model, file);
  files.commit(false);
  const char* no_weights = nullptr;
  return library.create("ov_core_read_model", "ov_model_free", library.core(), file.c_str(), no_weights);
}

/// Returns a tensor of no type where we have none for it.
Tensor copy_of(const Library& library, void* tensor) {
  int number = 0;
  library.call("ov_tensor_get_element_type", tensor, &number);
  const auto* type = std::ranges::find(type_numbers, number, &TypeNumber::second);
  if (type == type_numbers.end()) return {};
  Dimensions dimensions;
  library.call("ov_tensor_get_shape", tensor, &dimensions);
  const Shape shape(dimensions.sizes, dimensions.sizes + dimensions.rank);
  library.function<int(Dimensions*)>("ov_shape_free")(&dimensions);
  const std::size_t size = byte_count(type->first, shape);
  void* data = nullptr;
  if (size > 0) library.call("ov_tensor_data", tensor, &data);
  return {type->first, shape, Bytes::adopt(size > 0 ? std::string(static_cast<const char*>(data), size) : "")};
}

}  // namespace

CompiledModel::CompiledModel(const Library& library, const Model& model, bool profiles)
    : library_(library), output_count_(model.outputs().size()) {
  for (const Port& port : model.inputs()) {
    if (!model[port.value].uses.empty() || model[port.value].output_count > 0) read_inputs_.insert(port.name);
  }
  const TemporaryFolder folder;
  const Handle graph = read_model(library, model, folder);
  constexpr std::size_t words = 10;
  void* compiled = nullptr;
  // Without the hint, a CPU with bfloat16 would round the float layers to that.
  library.check(library.function<int(void*, void*, const char*, std::size_t, void**, ...)>("ov_core_compile_model")(
      library.core(), graph.get(), "CPU", words, &compiled, "INFERENCE_NUM_THREADS", "1", "NUM_STREAMS", "1",
      "INFERENCE_PRECISION_HINT", "f32", "ENABLE_CPU_PINNING", "NO", "PERF_COUNT", profiles ? "YES" : "NO"));
  compiled_ = {compiled, library.function<void(void*)>("ov_compiled_model_free")};
  request_ = library.create("ov_compiled_model_create_infer_request", "ov_infer_request_free", compiled);
}

double CompiledModel::infer(const Feeds& feeds) const {
  feeds_ = feeds;
  for (const auto& [name, tensor] : feeds_) {
    if (!read_inputs_.contains(name)) continue;
    const auto* type = std::ranges::find(type_numbers, tensor.type(), &TypeNumber::first);
    if (type == type_numbers.end()) fail("it takes no input of {}, as '{}' is", to_string(tensor.type()), name);
    Shape shape = tensor.shape();
    // OpenVINO only reads its inputs, and refuses a null pointer even for an empty one.
    void* data = const_cast<char*>(tensor.size() > 0 ? tensor.bytes().data() : "");
    const Handle input = library_.create("ov_tensor_create_from_host_ptr", "ov_tensor_free", type->second,
                                         Dimensions{std::ssize(shape), shape.data()}, data);
    library_.call("ov_infer_request_set_tensor", request_.get(), name.c_str(), input.get());
  }
  const auto run = library_.function<int(void*)>("ov_infer_request_infer");
  const auto start = std::chrono::steady_clock::now();
  library_.check(run(request_.get()));
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<Tensor> CompiledModel::run(const Feeds& feeds) const {
  const std::scoped_lock lock(mutex_);
  infer(feeds);
  std::vector<Tensor> results;
  for (std::size_t i = 0; i < output_count_; ++i) {
    const Handle output =
        library_.create("ov_infer_request_get_output_tensor_by_index", "ov_tensor_free", request_.get(), i);
    results.push_back(copy_of(library_, output.get()));
  }
  return results;
}

double CompiledModel::time(const Feeds& feeds) const {
  const std::scoped_lock lock(mutex_);
  return infer(feeds);
}

std::vector<CompiledModel::Kernel> CompiledModel::kernels() const {
  const std::scoped_lock lock(mutex_);
  NodeProfiles profiles;
  library_.call("ov_infer_request_get_profiling_info", request_.get(), &profiles);
  std::vector<Kernel> found;
  for (const NodeProfile& node : std::span(profiles.nodes, profiles.count)) {
    const std::string kernel = lower_case(node.kernel);
    // A node that was fused into another has no kernel.
    if (kernel == "undef") continue;
    found.push_back({{node.name, node.op, static_cast<double>(node.microseconds) / 1e6}, !kernel.ends_with("i8")});
  }
  library_.function<void(NodeProfiles*)>("ov_profiling_info_list_free")(&profiles);
  return found;
}

}  // namespace bitwright::openvino
