#include "bitwright/backend/litert/writer.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/onnx/metadata.h"
#include "bitwright/plan/weights.h"
#include "bitwright/quant/converters.h"
#include "bitwright/quant/integer_ports.h"
#include "bitwright/quant/prepare.h"
#include "bitwright/rewrite/fix_shapes.h"
#include "bitwright/rewrite/shapes.h"

namespace bitwright::litert {
namespace {

tflite::Carried carried_by(const Model& model) {
  const auto text = metadata(model, tflite::carried_key);
  return text ? tflite::parse_carried(*text) : tflite::Carried{};
}

Coding plain_coding(ElemType type) { return {is_float(type) ? ElemType::float32 : type}; }

/// Returns true if the value reaches an operator on images with its axes as they are.
bool is_image(const Model& model, ValueId value, std::set<ValueId>& seen) {
  if (rank_of(model, value) != 4 || !seen.insert(value).second) return false;
  return std::ranges::any_of(model[value].uses, [&](Use use) {
    const Node& node = model[use.node];
    const bool takes_images = node.is("Conv") || node.is("ConvTranspose") || node.is("SpaceToDepth") ||
                              node.is("DepthToSpace") || has(node, Trait::pools);
    if (takes_images) return use.slot == 0;
    return !node.is("Transpose") && !has(node, Trait::reshapes) && !has(node, Trait::product) &&
           std::ranges::any_of(node.outputs,
                               [&](ValueId next) { return next != ValueId::none && is_image(model, next, seen); });
  });
}

/// Returns the encoding of an integer input, if all that read it dequantize it alike.
std::optional<Encoding> dequantized_encoding(const Model& model, ValueId input) {
  std::optional<Encoding> common;
  for (const Use use : model[input].uses) {
    const auto own = is_dequantize(model[use.node]) ? converter_encoding(model, use.node) : std::nullopt;
    if (!own || (common && common != own)) return std::nullopt;
    common = own;
  }
  return common;
}

Model with_batch_of_one(const Model& model) {
  FixedShapes shapes;
  for (const Port& port : model.inputs()) {
    std::vector<Dim> dims = port.type.dims.value_or(std::vector<Dim>(2));
    const Dim batch = dims.empty() ? Dim{} : dims[0];
    if (!dims.empty() && !batch.fixed()) dims[0] = {1};
    if (!std::ranges::all_of(dims, &Dim::fixed))
      fail("a TFLite file has fixed shapes, and the input '{}' is {}; fix them, as in --fix-shape {}=1,3,224,224",
           port.name, to_string(port.type), port.name);
    if (!port.type.fixed_shape()) shapes[port.name] = transformed(dims, &Dim::size);
  }
  return fix_shapes(model, shapes);
}

std::optional<schema::Activation> activation_for(const Bounds& bounds) {
  if (bounds.low == 0 && std::isinf(bounds.high)) return schema::Activation::RELU;
  if (bounds.low == 0 && bounds.high == 6) return schema::Activation::RELU6;
  if (bounds.low == -1 && bounds.high == 1) return schema::Activation::RELU_N1_TO_1;
  return std::nullopt;
}

/// Micro's GATHER takes only 32-bit indices.
bool is_index(const Model& model, ValueId value) {
  return model[value].type.elem == ElemType::int64 &&
         std::ranges::all_of(model[value].uses, [&](Use use) { return model[use.node].is("Gather") && use.slot == 1; });
}

/// The kernels saturate only at the ends of their type.
void require_whole_range(const Records& records, std::optional<QuantizerId> quantizer) {
  if (!quantizer) return;
  const Encoding& encoding = records.plan[*quantizer].encoding;
  const auto whole = codes_of(encoding.type);
  require(bit_width(encoding.type) >= 8 && encoding.codes.min <= whole.min + 1 && encoding.codes.max == whole.max,
          "its activations have other than 8 or 16 bits");
}

/// A Q or a DQ is left in the graph only at a port.
void write_converter(Writer& writer) {
  const auto encoding = converter_encoding(writer.model, writer.id());
  if (!encoding || encoding->axis) fail("its codes have no one scale");
  const Coding codes = Coding::of(*encoding);
  const Operand operand = writer.operand(0, is_quantize(writer.node()) ? std::optional(codes) : std::nullopt);
  require(writer.out[operand.tensor].coding == codes, "its input is not encoded as it says");
  writer.give(operand);
}

}  // namespace

bool enforces(const Coding& coding, const Bounds& bounds) {
  if (!coding.has_codes()) return false;
  const Encoding encoding = coding.encoding();
  return encoding.quantize(bounds.low) == encoding.codes.min && encoding.quantize(bounds.high) == encoding.codes.max;
}

Writer::Writer(const Model& model, Plan plan, const Target& rules)
    : model(model),
      records(std::move(plan)),
      carried(carried_by(model)),
      rules_(rules),
      keeps_ports_(metadata(model, tflite::carried_key).has_value()) {
  // Older files have unsigned weights with a zero point, which only the unsigned kernels take.
  is_unsigned_ = std::ranges::any_of(records.plan.uses, [&](const auto& entry) {
    const Encoding& weights = records.plan[entry.second].encoding;
    return entry.first.slot == 1 && is_static(records.precision(entry.first.node)) &&
           as_layer(model, model[entry.first.node]) && weights.type == ElemType::uint8 && !weights.axis;
  });
}

Shape Writer::shape_of(ValueId value) const {
  const auto shape = model[value].type.fixed_shape();
  if (!shape) fail("the shape of '{}' depends on the values", model[value].name);
  if (element_count(*shape) == 0) fail("'{}' is empty", model[value].name);
  return *shape;
}

std::int64_t Writer::axis(std::int64_t otherwise) const {
  const std::int64_t given = node().get_int("axis", otherwise);
  const std::int64_t rank = std::ssize(shape(0));
  require(given >= -rank && given < rank, "its axis is out of range");
  return given < 0 ? given + rank : given;
}

Coding Writer::native(const Encoding& encoding) const {
  const ElemType type = bit_width(encoding.type) == 16 ? ElemType::int16
                        : is_unsigned_                 ? ElemType::uint8
                                                       : ElemType::int8;
  Coding coding = Coding::of(with_signedness_of(encoding, type));
  require(encoding.type != ElemType::float8 && (type != ElemType::int16 || coding.zero_point == 0),
          "its activations are 8-bit floats, or have 16 bits and a zero point");
  return coding;
}

std::optional<Coding> Writer::coding_of(std::optional<QuantizerId> quantizer) const {
  return quantizer ? std::optional(native(records.plan[*quantizer].encoding)) : std::nullopt;
}

std::optional<Coding> Writer::planned_result(int slot) const {
  const ValueId output = node().outputs.at(slot);
  if (output == ValueId::none) return std::nullopt;
  if (records.written(output)) return coding_of(records.written(output));
  const NodeId next = model.sole_consumer(output);
  if (next == NodeId::none || !clamp_bounds(model, model[next])) return std::nullopt;
  return coding_of(records.read({next, 0}) ? records.read({next, 0}) : records.written(model[next].output()));
}

bool Writer::has_integer_kernel() const {
  const auto result = support_ ? planned_result(0) : std::nullopt;
  // The kernel before a clamp may have written the clamp's own codes.
  if (const auto input = operands_.find(node().input(0));
      result && input != operands_.end() && clamp_bounds(model, node()))
    return out[input->second.tensor].coding.has_codes() || records.read({id_, 0});
  return result && std::ranges::all_of(data_slots(node()), [&](int slot) {
           const auto read = records.seen(model, {id_, slot});
           if (model.constant(node().input(slot))) return read.has_value();
           return read && native(records.plan[*read].encoding).type == result->type;
         });
}

Coding Writer::coding(int slot) const {
  const ValueId value = node().input(slot);
  const auto known = operands_.find(value);
  const auto read = records.seen(model, {id_, slot});
  const bool only_moves = slot == 0 && has(node(), Trait::moves_values) && data_slots(node()).size() == 1;
  if (known != operands_.end() && (!is_float(model[value].type.elem) || (only_moves && !read && support_)))
    return out[known->second.tensor].coding;
  if (!read || !(is_integer_ || (only_moves && support_ && known != operands_.end())))
    return plain_coding(model[value].type.elem);
  const Encoding& encoding = records.plan[*read].encoding;
  Coding result = planned_result(0).value_or(native(encoding));
  if (is_integer_ && support_->same_scale && data_slots(node()).size() > 1) return result;
  if (known != operands_.end() || (!encoding.axis && bit_width(encoding.type) == bit_width(result.type)))
    return native(encoding);
  // A constant operand has one scale, and the type of the other.
  const auto [low, high] = std::ranges::minmax(to_vector<float>(*model.constant(value)));
  return Coding::of(choose_encoding(Range{low, high}, {result.type, result.type == ElemType::int16}));
}

Coding Writer::result_coding(int slot) const {
  if (!is_integer_) return plain_coding(model[node().outputs.at(slot)].type.elem);
  if (support_->same_scale) return coding(0);
  Coding planned = planned_result(slot).value_or(Coding{});
  const bool is_wide = planned.type == ElemType::int16;
  const auto fixed = support_->fixed_output.find(is_wide ? Precision::w8a16 : Precision::w8a8);
  if (fixed == support_->fixed_output.end()) return planned;
  const ElemType type = is_wide ? ElemType::int16 : ElemType::int8;
  return native({type, codes_of(type), {fixed->second.scale}, fixed->second.zero_point});
}

int Writer::constant(const Tensor& values, const Coding& coding, const std::string& name) {
  return out.add_constant(coding.has_codes() ? encode(values, coding.encoding()) : convert(values, coding.type), coding,
                          name);
}

Operand Writer::whole(ValueId value) {
  const Shape shape = shape_of(value);
  if (const Tensor* values = model.constant(value))
    return operand_of(constant(*values, plain_coding(values->type()), model[value].name), shape,
                      plain_order(shape.size()));
  return operands_.at(value);
}

Operand Writer::operand(int slot, const std::optional<Coding>& wanted) {
  const ValueId value = node().input(slot);
  require(value != ValueId::none, "an input is missing");
  const Coding final = wanted.value_or(coding(slot));
  if (const Tensor* values = model.constant(value))
    return operand_of(constant(*values, final, model[value].name), values->shape(), plain_order(values->rank()));
  Operand found = whole(value);
  // A kernel in float still sees what the plan rounds for it.
  if (const auto rounding = final.has_codes() ? std::nullopt : coding_of(records.read({id_, slot})))
    found.tensor = out.converted(found.tensor, *rounding);
  found.tensor = out.converted(found.tensor, final);
  return found;
}

int Writer::input(int slot, const Ints& order, std::size_t rank, const std::optional<Coding>& wanted) {
  Shape widened = shape(slot);
  require(widened.size() <= rank, "an input has too many axes");
  widened.insert(widened.begin(), rank - widened.size(), 1);
  return arranged(reshaped(operand(slot, wanted), widened), order);
}

int Writer::arranged(const Operand& operand, const Ints& order) {
  const Builder::Entry& stored = out[operand.tensor];
  const Shape shape = permuted(operand.layout.shape(), order);
  const Layout::Factors factors = operand.layout.factors(order);
  Ints by_stride = plain_order(factors.size());
  std::ranges::sort(by_stride, std::greater(), [&](std::int64_t i) { return factors[i].stride; });
  const Shape parts = permuted(transformed(factors, &Layout::Factor::size), by_stride);
  if (stored.contents)
    return out.add_constant(transposed(stored.contents->reshaped(parts), inverse(by_stride)).reshaped(shape),
                            stored.coding, stored.name);
  if (factors.size() <= 1) return out.reshaped(operand.tensor, shape);
  const Ints own = operand.layout.order(stored.shape);
  if (own.size() == order.size() && own.size() <= 4 && operand.layout.factors(own).size() == 1 &&
      permuted(operand.layout.shape(), own) == stored.shape)
    return out.transposed(operand.tensor, permuted(inverse(own), order));
  return out.reshaped(out.transposed(out.reshaped(operand.tensor, parts), inverse(by_stride)), shape);
}

Operand Writer::reshaped(const Operand& operand, const Shape& shape) {
  require(element_count(shape) == element_count(operand.layout.shape()), "it changes the number of elements");
  if (const auto layout = operand.layout.reshaped(shape)) return {operand.tensor, *layout};
  return operand_of(arranged(operand, plain_order(operand.layout.shape().size())), shape, plain_order(shape.size()));
}

Ints Writer::order_of(const Operand& operand, const Shape& shape) const {
  Ints order = operand.layout.order(out[operand.tensor].shape);
  for (auto axis = order.begin(); axis != order.end() && order.size() > 4;)
    axis = shape.at(*axis) == 1 ? order.erase(axis) : std::next(axis);
  return order;
}

schema::Activation Writer::fuse_activation() {
  const ValueId output = node().output();
  const NodeId next = model.sole_consumer(output);
  const auto bounds = next == NodeId::none ? std::nullopt : clamp_bounds(model, model[next]);
  if (!bounds || !is_float(model[output].type.elem)) return schema::Activation::NONE;
  const auto between = records.seen(model, {next, 0});
  const auto activation = activation_for(*bounds);
  if ((between && !records.same(between, records.written(model[next].output()))) ||
      (!activation && !enforces(result_coding(), *bounds)))
    return schema::Activation::NONE;
  fused_.insert(next);
  return activation.value_or(schema::Activation::NONE);
}

void Writer::give(const Operand& result, int slot) {
  ValueId value = node().outputs.at(slot);
  if (const NodeId next = model.sole_consumer(value); fused_.contains(next)) value = model[next].output();
  const auto planned = coding_of(records.written(value));
  operands_.insert_or_assign(value,
                             Operand{planned ? out.converted(result.tensor, *planned) : result.tensor, result.layout});
}

void Writer::write_node(NodeId id) {
  static const Translations translations = [] {
    Translations all{{"QuantizeLinear", write_converter}, {"DequantizeLinear", write_converter}};
    all.merge(layer_translations());
    all.merge(elementwise_translations());
    all.merge(moving_translations());
    return all;
  }();
  id_ = id;
  // TensorFlow's converter joins the names of all that it has fused.
  out.label = split(model.label(id), ';')[0];
  const auto found = translations.find(node().op);
  require(found != translations.end() && (node().domain.empty() || has(node(), Trait::quantized)),
          "Bitwright has no TFLite form for this operator");
  for (const int slot : data_slots(node())) {
    if (!model.constant(node().input(slot))) require_whole_range(records, records.read({id, slot}));
  }
  require_whole_range(records, records.written(node().output()));
  const auto first = records.seen(model, {id, model.constant(node().input(0)) ? 1 : 0});
  const bool is_wide = first && bit_width(records.plan[*first].encoding.type) == 16;
  support_ = rules_.kernel(node().op, is_wide ? Precision::w8a16 : Precision::w8a8);
  const bool is_meant = is_static(records.precision(id)) || clamp_bounds(model, node());
  const bool lacks_kernel = is_unsigned_ && (node().is("Abs") || node().is("Elu") || node().is("Gelu"));
  is_integer_ = is_meant && !lacks_kernel && has_integer_kernel();
  found->second(*this);
}

void Writer::add_inputs(WrittenFile& file) {
  const PortEncodings published = published_ports(model);
  for (const Port& port : model.inputs()) {
    const Shape shape = shape_of(port.value);
    std::set<ValueId> seen;
    const bool moves = file.moved_inputs.emplace_back(!keeps_ports_ && is_image(model, port.value, seen));
    const Ints order = moves ? channels_last() : plain_order(shape.size());
    const auto encoding =
        published.contains(port.name) ? published.at(port.name) : dequantized_encoding(model, port.value);
    const ElemType type = !keeps_ports_ && is_index(model, port.value) ? ElemType::int32 : port.type.elem;
    const Coding coding = encoding ? Coding::of(*encoding) : plain_coding(type);
    operands_.emplace(port.value, operand_of(out.add_input(port.name, permuted(shape, order), coding), shape, order));
  }
}

void Writer::add_outputs(WrittenFile& file) {
  const PortEncodings published = published_ports(model);
  for (const Port& port : model.outputs()) {
    out.label = port.name;
    Operand result = whole(port.value);
    const bool moves = !keeps_ports_ && result.layout.order(out[result.tensor].shape) == channels_last();
    if (is_float(model[port.value].type.elem))
      result.tensor =
          out.converted(result.tensor, published.contains(port.name) ? Coding::of(published.at(port.name)) : Coding{});
    if (keeps_ports_ && port.type.elem == ElemType::int64 && out[result.tensor].coding.type != ElemType::int64)
      result.tensor = out.add(Op::CAST, {result.tensor}, out[result.tensor].shape, {ElemType::int64});
    file.moved_outputs.push_back(moves);
    out.add_output(port.name, arranged(result, moves ? channels_last() : plain_order(result.layout.shape().size())));
  }
}

WrittenFile Writer::run() && {
  WrittenFile file;
  add_inputs(file);
  for (const NodeId id : model.nodes_of(GraphId::main)) {
    try {
      if (!fused_.contains(id)) write_node(id);
    } catch (const Error& error) {
      fail("the {} '{}' cannot be written to a TFLite file: {}; {}", model[id].op, model.label(id), error.what(),
           records.has_any(model, id) ? "quantize it with --target litert, or export the model without it"
                                      : "export the model without it");
    }
  }
  add_outputs(file);
  file.bytes = std::move(out).finish(carried);
  return file;
}

WrittenFile write(const Model& model, const Runtime& runtime) {
  static const Target rules = load_target(litert_backend);
  return within(model.source.name, [&] {
    // With its names settled, a candidate gives the very bytes that its result will.
    Prepared prepared =
        prepare(as_new_model(with_batch_of_one(model), model.source.name), rules, {}, runtime.on_host());
    // Rewrites leave the shapes that the file declared, which need not hold.
    const Shapes derived(prepared.model);
    return Writer(prepared.model, std::move(prepared.imported), rules).run();
  });
}

}  // namespace bitwright::litert
