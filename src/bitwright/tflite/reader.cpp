#include "bitwright/tflite/reader.h"

#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/graph/patch.h"
#include "bitwright/plan/port_encodings.h"

namespace bitwright::tflite {
namespace {

/// This is the first with 16-bit codes.
constexpr std::int64_t translation_opset = 21;
constexpr std::int64_t translation_ir_version = 10;

/// These describe the very tensors and operators of a file, and would be wrong for another.
bool describes_graph(const std::string& metadata) {
  return metadata == "OfflineMemoryAllocation" || metadata == "model_control_dependencies";
}

/// Returns nothing for the integers that are only numbers, such as indices.
std::optional<Encoding> activation_encoding(const schema::TensorT& tensor) {
  auto encoding = encoding_of(tensor);
  if (!encoding || bit_width(encoding->type) > 16) return std::nullopt;
  if (encoding->axis) fail("'{}' is computed, and has several scales; convert the float model", tensor.name);
  return encoding;
}

}  // namespace

Constant Constant::permuted(const Ints& order) const {
  require(values.rank() <= std::ssize(order), "a constant has too many axes");
  Shape shape = values.shape();
  const std::size_t added = order.size() - shape.size();
  shape.insert(shape.begin(), added, 1);
  Constant moved{name, transposed(values.reshaped(shape), order), encoding, is_expanded};
  if (moved.encoding && moved.encoding->axis)
    moved.encoding->axis = std::ranges::find(order, *moved.encoding->axis + added) - order.begin();
  return moved;
}

Reader::Reader(const File& file, std::size_t file_size, Monitor& monitor)
    : file_(file), graph_(*file.subgraphs[0]), monitor_(monitor), budget_(32 * file_size + (16 << 20)) {
  model.ir_version = translation_ir_version;
  model.opsets[""] = translation_opset;
}

void Reader::spend(std::uint64_t bytes) {
  if (bytes > budget_) fail("it would unpack to over 32 times its size; download or convert it again");
  budget_ -= bytes;
}

void Reader::warn_once(const std::string& message) {
  if (warnings_.insert(message).second) monitor_.warn(message);
}

int Reader::index_of(std::size_t slot) const {
  require(has(slot), "an input is missing");
  return op_->inputs[slot];
}

Shape Reader::shape(std::size_t slot, std::optional<std::size_t> rank) const {
  Shape own = shape_of(tensor(slot));
  require(own.size() == rank.value_or(own.size()), "an input has another rank than it should");
  return own;
}

bool Reader::is_constant(std::size_t slot) const {
  const int index = index_of(slot);
  const std::uint32_t buffer = graph_.tensors[index]->buffer;
  return constants_.contains(index) || (!forms_.contains(index) && buffer > 0 && !file_.buffers[buffer]->data.empty());
}

const Constant* Reader::find_constant(int index) {
  if (constants_.contains(index)) return &constants_.at(index);
  const schema::TensorT& tensor = *graph_.tensors[index];
  if (forms_.contains(index) || tensor.buffer == 0) return nullptr;
  const std::vector<std::uint8_t>& data = file_.buffers[tensor.buffer]->data;
  if (data.empty() && element_count(shape_of(tensor)) > 0) return nullptr;
  spend(byte_count(elem_type(tensor.type), shape_of(tensor)));
  const Tensor values = dense_contents(tensor, {reinterpret_cast<const char*>(data.data()), data.size()});
  return &constants_.emplace(index, Constant{tensor.name, values, encoding_of(tensor)}).first->second;
}

const Constant& Reader::constant(std::size_t slot) {
  const Constant* found = find_constant(index_of(slot));
  if (!found) fail("its input '{}' is computed; convert the model with fixed shapes and weights", tensor(slot).name);
  require(found->values.shape() == shape(slot), "a constant has another shape than it declares");
  return *found;
}

Ints Reader::integers(std::size_t slot, std::optional<std::size_t> count) {
  const Tensor& values = constant(slot).values;
  spend(sizeof(std::int64_t) * values.size());
  Ints numbers = to_vector<std::int64_t>(values);
  const auto is_small = [](std::int64_t number) { return number >= INT32_MIN && number <= INT32_MAX; };
  require(numbers.size() == count.value_or(numbers.size()) && std::ranges::all_of(numbers, is_small),
          "a list of parameters does not fit its input");
  return numbers;
}

bool Reader::prefers_channels_first(std::size_t slots) const {
  bool is_wanted = false;
  for (std::size_t slot = 0; slot < std::min(slots, op_->inputs.size()); ++slot) {
    const auto found = forms_.find(op_->inputs[slot]);
    if (found == forms_.end()) continue;
    if (tensor(slot).shape.size() != 4) return false;
    is_wanted |= found->second.was_made_first;
  }
  return is_wanted && result().shape.size() == 4;
}

ValueId Reader::add(const std::string& op, std::vector<ValueId> inputs, Attributes attributes) {
  const ValueId output = model.add_value(GraphId::main, op_ ? fmt::format("{}_{}", result().name, op) : op);
  spend(model[output].name.size());
  model.append(GraphId::main, {op, std::move(inputs), {output}, std::move(attributes)});
  return output;
}

ValueId Reader::add_named(const std::string& op, std::vector<ValueId> inputs, Attributes attributes) {
  const ValueId output = add(op, std::move(inputs), std::move(attributes));
  model.set_name(model[output].producer, node_names_.take(result().name.empty() ? op : result().name));
  return output;
}

ValueId Reader::convert(const std::string& op, ValueId value, const Encoding& encoding, const std::string& name) {
  const Shape shape = encoding.axis ? Shape{std::ssize(encoding.scales)} : Shape{};
  std::vector<std::int32_t> zeros = encoding.zero_points;
  zeros.resize(encoding.scales.size(), encoding.zero_point);
  const ValueId scale = model.add_constant(GraphId::main, name + "_scale", {shape, encoding.scales});
  const ValueId zero =
      model.add_constant(GraphId::main, name + "_zero_point", bitwright::convert({shape, zeros}, encoding.type));
  const ValueId output =
      add(op, {value, scale, zero}, encoding.axis ? Attributes{{"axis", std::int64_t{*encoding.axis}}} : Attributes{});
  model.set_name(output, name + (op == "QuantizeLinear" ? "_q" : ""));
  spend(4 * name.size());
  return output;
}

ValueId Reader::add(const Constant& constant) {
  spend(constant.values.bytes().size() + constant.name.size());
  Tensor values = constant.values;
  auto encoding = constant.encoding;
  // ONNX has no codes of 64 bits, which the biases of 16-bit layers have.
  if (encoding && values.type() == ElemType::int64) {
    const auto narrow = try_convert(values, encoding->type = ElemType::int32);
    std::vector<double> real = to_vector<double>(values);
    for (std::size_t i = 0; i < real.size(); ++i) real[i] *= encoding->scales[i % encoding->scales.size()];
    if (!narrow) return add(bitwright::convert({values.shape(), std::move(real)}, ElemType::float32));
    values = *narrow;
  }
  const ValueId stored = model.add_constant(GraphId::main, constant.name + (encoding ? "_q" : ""), values);
  if (encoding) return convert("DequantizeLinear", stored, *encoding, constant.name);
  if (values.type() != ElemType::float16) return stored;
  return add("Cast", {stored}, {{"to", static_cast<std::int64_t>(ElemType::float32)}});
}

ValueId Reader::reshaped(ValueId value, const Shape& shape) {
  return add("Reshape", {value, add(Tensor::list(shape))});
}

ValueId Reader::activated(ValueId value, schema::Activation activation) {
  const auto clip = [&](float low, float high) {
    return add("Clip", {value, add(Tensor::scalar(low)), add(Tensor::scalar(high))});
  };
  switch (activation) {
    case schema::Activation::NONE: return value;
    case schema::Activation::RELU: return add("Relu", {value});
    case schema::Activation::RELU_N1_TO_1: return clip(-1, 1);
    case schema::Activation::RELU6: return clip(0, 6);
    default: fail("the runtimes ignore its fused activation; convert the model again");
  }
}

ValueId Reader::rounded(ValueId value, const schema::TensorT& like) {
  const auto encoding = activation_encoding(like);
  if (!encoding) return value;
  return convert("DequantizeLinear", convert("QuantizeLinear", value, *encoding, like.name), *encoding, like.name);
}

ValueId Reader::value_of(int index, bool channels_first) {
  if (const Constant* constant = find_constant(index))
    return add(channels_first ? constant->permuted(to_channels_first()) : *constant);
  const schema::TensorT& tensor = *graph_.tensors[index];
  if (!forms_.contains(index)) fail("nothing gives '{}' before it is read; convert the model again", tensor.name);
  Forms& forms = forms_.at(index);
  ValueId& wanted = channels_first ? forms.channels_first : forms.plain;
  if (wanted != ValueId::none) return wanted;
  require(tensor.shape.size() == 4, "an image has other than four axes");
  const ValueId moved = add("Transpose", {channels_first ? forms.plain : forms.channels_first},
                            {{"perm", channels_first ? to_channels_first() : to_channels_last()}});
  return wanted = rounded(moved, tensor);
}

ValueId Reader::input(std::size_t slot, bool channels_first) { return value_of(index_of(slot), channels_first); }

void Reader::give(ValueId value, bool channels_first, std::size_t slot) {
  value = rounded(value, result(slot));
  constants_.erase(op_->outputs[slot]);
  forms_[op_->outputs[slot]] = channels_first ? Forms{ValueId::none, value, true} : Forms{value};
}

void Reader::read_operator(const schema::OperatorT& op) {
  static const Translations translations = [] {
    Translations all = layer_translations();
    all.merge(operator_translations());
    return all;
  }();
  op_ = &op;
  const std::string name = name_of(*file_.operator_codes[op.opcode_index]);
  if (code() == Op::CUSTOM)
    fail("'{}' comes from the custom operator '{}', which only its own runtime knows; {}", result().name, name,
         name == "ethos-u" ? "give the file from before Vela" : "convert the model with built-in operators");
  if (!translations.contains(code()))
    fail("'{}' comes from the operator {}, which Bitwright does not read; start from an ONNX export", result().name,
         name);
  within(fmt::format("the {} that gives '{}'", name, result().name), [&] { translations.at(code())(*this); });
}

std::string Reader::port_name(int index) {
  const schema::TensorT& tensor = *graph_.tensors[index];
  const std::string name = port_names_.take(tensor.name.empty() ? fmt::format("tensor_{}", index) : tensor.name);
  if (const auto encoding = activation_encoding(tensor)) integer_ports_[name] = *encoding;
  return name;
}

void Reader::add_input(int index) {
  const schema::TensorT& tensor = *graph_.tensors[index];
  const std::string name = port_name(index);
  // The shapes in a file hold for a batch of one, and other free axes have no real size.
  if (std::ranges::count(tensor.shape_signature | std::views::drop(1), -1) > 0)
    fail("its input '{}' has free dimensions besides the batch; convert the model with fixed ones", name);
  const ValueType type{elem_type(tensor.type), transformed(tensor.shape, [](int size) { return Dim{size}; })};
  ValueId value = model.add_value(GraphId::main, name, type);
  model.add_input(GraphId::main, {name, value, type});
  if (integer_ports_.contains(name)) value = convert("DequantizeLinear", value, integer_ports_.at(name), name + "_dq");
  forms_[index] = {value};
}

void Reader::add_output(int index) {
  const schema::TensorT& tensor = *graph_.tensors[index];
  const std::string name = port_name(index);
  ValueId value = value_of(index, false);
  const NodeId last = model[value].producer;
  if (integer_ports_.contains(name) && last != NodeId::none) value = model[last].input(0);
  const ValueType type{elem_type(tensor.type), transformed(tensor.shape, [](int size) { return Dim{size}; })};
  model.add_output(GraphId::main, {name, value, type});
}

void Reader::carry(std::string_view bytes) {
  for (const auto& entry : file_.metadata) {
    const std::vector<std::uint8_t>& data = file_.buffers[entry->buffer]->data;
    require(entry->name != "COMPRESSION_METADATA", "its weights are compressed");
    spend(2 * data.size());
    if (describes_graph(entry->name))
      monitor_.note(fmt::format("the metadata '{}' fits only this file's graph, so no result has it", entry->name));
    else
      carried.metadata.emplace_back(entry->name, std::string(data.begin(), data.end()));
  }
  carried.archive = archive_of(bytes);
  if (file_.signature_defs.empty()) return;
  const schema::SignatureDefT& signature = *file_.signature_defs[0];
  require(file_.signature_defs.size() == 1 && signature.subgraph_index == 0, "it has several signatures");
  const auto names = [&](const std::vector<int>& ports, const auto& entries) {
    std::map<std::uint32_t, std::string> by_index;
    for (const auto& entry : entries) by_index[entry->tensor_index] = entry->name;
    return transformed(ports, [&](int index) {
      const std::string& name = by_index.contains(index) ? by_index.at(index) : graph_.tensors[index]->name;
      spend(name.size());
      return name;
    });
  };
  carried.signature = signature.signature_key;
  carried.input_names = names(graph_.inputs, signature.inputs);
  carried.output_names = names(graph_.outputs, signature.outputs);
}

Translation Reader::run(std::string_view bytes) && {
  carry(bytes);
  for (const int index : graph_.inputs) add_input(index);
  for (const auto& op : graph_.operators) read_operator(*op);
  op_ = nullptr;
  for (const int index : graph_.outputs) add_output(index);
  for (const NodeId id : model.nodes()) remove_if_dead(model, id);
  Translation translation{std::move(model), {{carried_key, serialize(carried)}}};
  if (!integer_ports_.empty()) translation.metadata[ports_key] = serialize_ports(integer_ports_);
  return translation;
}

Translation read(std::string_view bytes, Monitor& monitor) {
  const File file = unpack(bytes);
  return Reader(file, bytes.size(), monitor).run(bytes);
}

}  // namespace bitwright::tflite
