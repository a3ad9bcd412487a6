#include "bitwright/backend/litert/builder.h"

#include <algorithm>

#include "bitwright/backend/litert/layout.h"
#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/graph/fingerprint.h"

namespace bitwright::litert {
namespace {

template <class Table>
Table& append(std::vector<std::unique_ptr<Table>>& tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

std::uint32_t add_buffer(tflite::File& file, std::string_view bytes) {
  append(file.buffers).data.assign(bytes.begin(), bytes.end());
  return file.buffers.size() - 1;
}

/// Micro has no such kernels, so these run in float between two conversions.
bool lacks_16_bits(Op op) {
  using enum Op;
  return op == GATHER || op == MIRROR_PAD || op == REDUCE_MAX || op == REDUCE_MIN || op == RESIZE_BILINEAR;
}

void fill_tensor(schema::TensorT& tensor, const Builder::Entry& entry) {
  tensor.shape.assign(entry.shape.begin(), entry.shape.end());
  tensor.type = tflite::file_type(entry.coding.type);
  tensor.is_variable = entry.is_variable;
  if (!entry.coding.has_codes()) return;
  tensor.quantization = std::make_unique<schema::QuantizationParametersT>();
  tensor.quantization->scale = entry.coding.scales;
  tensor.quantization->zero_point.assign(entry.coding.scales.size(), entry.coding.zero_point);
  tensor.quantization->quantized_dimension = entry.coding.axis;
}

/// Returns the operator's entry in the file's list, whose version then covers it.
std::uint32_t enlist(tflite::File& file, Op op, int version) {
  auto& codes = file.operator_codes;
  const auto index = std::ranges::find(codes, op, [](const auto& code) { return code->builtin_code; }) - codes.begin();
  schema::OperatorCodeT& code = index < std::ssize(codes) ? *codes[index] : append(codes);
  code.builtin_code = op;
  code.deprecated_builtin_code = static_cast<std::int8_t>(std::min(op, Op::PLACEHOLDER_FOR_GREATER_OP_CODES));
  code.version = std::max(code.version, version);
  return index;
}

void add_signature(tflite::File& file, const tflite::Carried& carried) {
  const schema::SubGraphT& graph = *file.subgraphs[0];
  schema::SignatureDefT& signature = append(file.signature_defs);
  signature.signature_key = carried.signature.empty() ? "serving_default" : carried.signature;
  const auto list = [&](auto& entries, const std::vector<int>& ports, const std::vector<std::string>& names) {
    for (std::size_t i = 0; i < ports.size(); ++i) {
      schema::TensorMapT& entry = append(entries);
      entry.name = names.size() == ports.size() ? names[i] : graph.tensors[ports[i]]->name;
      entry.tensor_index = ports[i];
    }
  };
  list(signature.inputs, graph.inputs, carried.input_names);
  list(signature.outputs, graph.outputs, carried.output_names);
}

}  // namespace

int Builder::add_tensor(Shape shape, Coding coding, bool is_variable) {
  if (element_count(shape) > INT32_MAX) fail("a TFLite tensor has under 2^31 elements; fix smaller shapes");
  tensors_.push_back({label, std::move(shape), std::move(coding), {}, is_variable});
  return static_cast<int>(tensors_.size()) - 1;
}

int Builder::add_constant(const Tensor& contents, const Coding& coding, const std::string& name) {
  const std::uint64_t hash = hash_of(contents.bytes());
  for (auto [known, end] = constants_.equal_range(hash); known != end; ++known) {
    if (tensors_[known->second].contents == contents && tensors_[known->second].coding == coding) return known->second;
  }
  tensors_.push_back({name, contents.shape(), coding, contents});
  return constants_.emplace(hash, tensors_.size() - 1)->second;
}

int Builder::add_list(const Ints& numbers, const std::optional<Shape>& shape) {
  return add_constant(convert({shape.value_or(Shape{std::ssize(numbers)}), numbers}, ElemType::int32),
                      {ElemType::int32}, "list");
}

int Builder::add(Op code, std::vector<int> inputs, Shape shape, Coding coding, schema::OptionsUnion options) {
  if (coding.type == ElemType::int16 && coding.has_codes() && lacks_16_bits(code)) {
    inputs[0] = converted(inputs[0], {});
    return converted(add(code, std::move(inputs), std::move(shape), {}, std::move(options)), coding);
  }
  const int output = add_tensor(std::move(shape), std::move(coding));
  add({code, std::move(inputs), {output}, std::move(options)});
  return output;
}

int Builder::converted(int tensor, const Coding& coding) {
  const Entry& from = tensors_[tensor];
  if (from.coding == coding) return tensor;
  if (const auto known = conversions_.find({tensor, coding}); known != conversions_.end()) return known->second;
  // No kernel converts between unsigned codes and 16-bit ones.
  const bool needs_floats = std::set{from.coding.type, coding.type} == std::set{ElemType::uint8, ElemType::int16};
  const Op code = coding.has_codes() ? Op::QUANTIZE : Op::DEQUANTIZE;
  return conversions_[{tensor, coding}] =
             add(code, {needs_floats ? converted(tensor, {}) : tensor}, from.shape, coding);
}

int Builder::reshaped(int tensor, const Shape& shape) {
  if (tensors_[tensor].shape == shape) return tensor;
  if (unshaped_.contains(tensor)) return reshaped(unshaped_.at(tensor), shape);
  const auto [known, is_new] = moves_.try_emplace({Op::RESHAPE, tensor, shape});
  if (is_new)
    unshaped_[known->second = add(Op::RESHAPE, {tensor, add_list(shape)}, shape, tensors_[tensor].coding)] = tensor;
  return known->second;
}

int Builder::transposed(int tensor, const Ints& order) {
  if (std::ranges::is_sorted(order)) return tensor;
  const auto [known, is_new] = moves_.try_emplace({Op::TRANSPOSE, tensor, order});
  const Entry& from = tensors_[tensor];
  if (is_new) known->second = add(Op::TRANSPOSE, {tensor, add_list(order)}, permuted(from.shape, order), from.coding);
  return known->second;
}

int Builder::add_input(const std::string& name, Shape shape, Coding coding) {
  label = name;
  return inputs_.emplace_back(add_tensor(std::move(shape), std::move(coding)));
}

void Builder::add_output(const std::string& name, int tensor) {
  const Entry& own = tensors_[tensor];
  // Each port needs a tensor of its own.
  if (own.contents || std::ranges::count(inputs_, tensor) + std::ranges::count(outputs_, tensor) > 0)
    tensor = add(Op::RESHAPE, {tensor, add_list(own.shape)}, own.shape, own.coding);
  tensors_[outputs_.emplace_back(tensor)].name = name;
}

void Builder::drop_unread_operators() {
  std::set<int> needed(outputs_.begin(), outputs_.end());
  for (Operator& op : operators_ | std::views::reverse) {
    if (std::ranges::any_of(op.outputs, [&](int output) { return needed.contains(output); }))
      needed.insert(op.inputs.begin(), op.inputs.end());
    else
      op.outputs.clear();
  }
  std::erase_if(operators_, [](const Operator& op) { return op.outputs.empty(); });
}

tflite::File Builder::tables() const {
  tflite::File file;
  file.version = 3;
  file.description = "Bitwright";
  append(file.buffers);
  schema::SubGraphT& graph = append(file.subgraphs);
  graph.name = "main";
  std::map<int, int> numbers{{-1, -1}};
  std::map<std::string_view, std::uint32_t> buffers;
  NamePool names;
  const auto number_of = [&](int index) {
    const auto [known, is_new] = numbers.try_emplace(index, graph.tensors.size());
    if (!is_new) return known->second;
    const Entry& entry = tensors_[index];
    schema::TensorT& tensor = append(graph.tensors);
    fill_tensor(tensor, entry);
    tensor.name = names.take(entry.name);
    if (entry.contents) {
      std::uint32_t& buffer = buffers[entry.contents->bytes()];
      tensor.buffer = buffer = buffer > 0 ? buffer : add_buffer(file, entry.contents->bytes());
    }
    return known->second;
  };
  // The ports come first, so that they keep their names.
  graph.inputs = transformed(inputs_, number_of);
  graph.outputs = transformed(outputs_, number_of);
  for (const Operator& own : operators_) {
    schema::OperatorT& op = append(graph.operators);
    op.opcode_index = enlist(file, own.code, version_of(own, *this));
    op.inputs = transformed(own.inputs, number_of);
    op.outputs = transformed(own.outputs, number_of);
    op.intermediates = transformed(own.intermediates, number_of);
    op.builtin_options = own.options;
  }
  return file;
}

std::string Builder::finish(const tflite::Carried& carried) && {
  drop_unread_operators();
  tflite::File file = tables();
  add_signature(file, carried);
  for (const auto& [name, bytes] : carried.metadata) {
    schema::MetadataT& entry = append(file.metadata);
    entry.name = name;
    entry.buffer = add_buffer(file, bytes);
  }
  std::string bytes = tflite::pack(file);
  tflite::append_archive(bytes, carried.archive);
  return bytes;
}

}  // namespace bitwright::litert
