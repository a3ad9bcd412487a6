#include <algorithm>
#include <limits>

#include "bitwright/core/convert.h"
#include "bitwright/graph/patch.h"
#include "bitwright/plan/weights.h"
#include "bitwright/quant/converters.h"
#include "bitwright/quant/lower_steps.h"
#include "bitwright/quant/support.h"

namespace bitwright {
namespace {

/// Float weights that round to the codes that `encode_weights` gives, which for a few are not the nearest.
Tensor nudged_weights(const Layer& layer, const Quantizer& quantizer) {
  const auto wanted = to_vector<float>(decode(encode_weights(layer, quantizer), quantizer.encoding));
  const auto nearest = to_vector<float>(decode(encode(layer.weights, quantizer.encoding), quantizer.encoding));
  std::vector<float> values = to_vector<float>(layer.weights);
  for (std::size_t i = 0; i < values.size(); ++i) {
    // A Q saturates only at the limits of its type.
    if (wanted[i] != nearest[i] || quantizer.encoding.has_four_bits()) values[i] = wanted[i];
  }
  return {layer.weights.shape(), std::move(values)};
}

/// Writes every record as Q and DQ. A static kernel computes in float32, even in a half-precision model: integer
/// kernels know no other scales.
class StaticWriter {
 public:
  StaticWriter(Model& model, const Plan& plan, ConstantPool& constants)
      : model_(model), plan_(plan), constants_(constants) {}

  void write_inputs() {
    for (std::size_t i = 0; i < model_.inputs().size(); ++i) {
      const Port port = model_.inputs()[i];
      const auto planned = plan_.values.find(port.value);
      if (planned == plan_.values.end()) continue;
      const Encoding& encoding = plan_[planned->second].encoding;
      const ValueId rounded = model_.add_value(GraphId::main, port.name + "_rounded", port.type);
      model_.replace_uses(port.value, rounded);
      Cursor cursor = Cursor::after_definition(model_, port.value);
      const bool is_codes = plan_.integer_ports.contains(port.name);
      if (is_codes) model_.retype_input(i, {encoding.type, port.type.dims});
      define(cursor, rounded, planned->second,
             is_codes ? port.value : quantize(cursor, port.value, encoding, port.name));
    }
  }

  /// Returns a value that fusing the kernel removes.
  ValueId write(const Kernel& kernel) {
    const NodeId id = kernel.node;
    if (kernel.absorbed != NodeId::none) {
      const ValueId result = model_[kernel.absorbed].output();
      model_.add_origins(id, model_[kernel.absorbed].origins);
      model_.remove(kernel.absorbed);
      model_.set_node_output(id, 0, result);
    }
    const auto layer = as_layer(model_, model_[id]);
    const bool in_single = is_static(kernel.precision);
    const bool stores_weights = !in_single && is_quantized(kernel.precision);
    for (int slot = 0; slot < std::ssize(model_[id].inputs); ++slot) {
      const Use use{id, slot};
      ValueId input = model_[id].inputs[slot];
      if (input == ValueId::none) continue;
      const ElemType type = model_[input].type.elem;
      const auto planned = plan_.uses.find(use);
      const bool converts = planned != plan_.uses.end() && !(stores_weights && model_.constant(input));
      if (converts) input = read(use, planned->second, use == Layer::weight(id) ? layer : std::nullopt);
      if (is_float(type) && (converts || in_single))
        model_.set_input(use, Cursor::before(model_, id).cast(input, in_single ? ElemType::float32 : type));
    }
    for (std::size_t slot = 0; slot < model_[id].outputs.size(); ++slot) write_output(id, slot, in_single);
    return layer ? model_[id].input(1) : model_[id].output();
  }

  /// Returns codes where the plan says so, and removes the conversions back to float that nothing came to need.
  void finish() {
    for (std::size_t i = 0; i < model_.outputs().size(); ++i) {
      const Port port = model_.outputs()[i];
      if (!plan_.integer_ports.contains(port.name)) continue;
      const ValueId codes = rounded_.at(port.value).codes;
      model_.set_graph_output(GraphId::main, i, codes);
      model_.retype_output(i, {model_[codes].type.elem, port.type.dims});
    }
    for (const auto& [value, rounding] : rounded_) {
      for (const Use use : std::vector(model_[value].uses)) {
        if (has(model_[use.node], Trait::reads_shape) && plan_.notation.format != Format::fake_quant)
          model_.set_input(use, rounding.codes);
      }
      for (ValueId unused = value; unused != rounding.codes && !model_[unused].used();) {
        const NodeId producer = model_[unused].producer;
        unused = model_[producer].input(0);
        model_.remove(producer);
      }
      if (rounding.exact != ValueId::none && model_[rounding.exact].uses.size() > 1)
        remove_if_dead(model_, model_[rounding.codes].producer);
    }
  }

 private:
  struct Rounding {
    QuantizerId quantizer;
    ValueId codes;
    /// What they were rounded from, if a node computes that.
    ValueId exact = ValueId::none;
  };

  ValueId dequantize(Cursor& cursor, ValueId codes, const Encoding& encoding, const std::string& name) {
    return cursor.dequantize(codes, encoding, name, constants_, plan_.notation.contrib_qdq);
  }

  ValueId quantize(Cursor& cursor, ValueId value, const Encoding& encoding, const std::string& name) {
    const ValueId codes =
        cursor.quantize(cursor.cast(value, ElemType::float32), encoding, name, constants_, plan_.notation.contrib_qdq);
    if (encoding.codes == codes_of(encoding.type)) return codes;
    // QuantizeLinear saturates only at the limits of its type.
    const auto limit = [&](std::int32_t code) {
      return constants_.add("code_limit", convert(Tensor::scalar(code), encoding.type));
    };
    return cursor.add("Clip", {codes, limit(encoding.codes.min), limit(encoding.codes.max)}, name + "_reduced",
                      encoding.type);
  }

  /// The runtime repacks the weights of a matrix product that reads no bytes, and looks for them only in its own graph.
  bool needs_own_constants(NodeId id, const std::optional<Layer>& layer) const {
    const auto input = plan_.uses.find(Layer::input(id));
    return layer && !layer->convolves && model_[id].scope != GraphId::main &&
           (input == plan_.uses.end() || bit_width(plan_[input->second].encoding.type) != 8);
  }

  bool is_packed(NodeId id, const Encoding& encoding) const {
    return encoding.type == ElemType::int8 && encoding.codes == four_bit_weights.codes() &&
           info(std::ranges::find(plan_.kernels, id, &Kernel::node)->precision).weights.bits == 4;
  }

  /// Some runtimes know a quantized constant by its name alone, so equal codes with other scales are stored again.
  ValueId add_codes(ConstantPool& pool, const std::string& name, const Tensor& codes, const Encoding& encoding) {
    const ValueId first = pool.add(name, codes);
    std::vector<std::pair<Encoding, ValueId>>& copies = copies_of_codes_[first];
    if (const auto known = std::ranges::find(copies, encoding, &std::pair<Encoding, ValueId>::first);
        known != copies.end())
      return known->second;
    return copies.emplace_back(encoding, copies.empty() ? first : model_.add_constant(model_[first].scope, name, codes))
        .second;
  }

  ValueId read_constant(Use use, const Quantizer& quantizer, const std::optional<Layer>& layer) {
    const ValueId value = model_[use.node].inputs[use.slot];
    const std::string& name = model_[value].name;
    const Encoding& encoding = quantizer.encoding;
    ConstantPool own(model_, model_[use.node].scope);
    ConstantPool& pool = needs_own_constants(use.node, layer) ? own : constants_;
    Cursor here = Cursor::before(model_, use.node);
    // Told to avoid saturation, the runtime makes such weights unsigned, and fails on a zero point that two of them
    // share.
    const bool may_saturate =
        layer && encoding.type == ElemType::int8 && !quantizer.pair_sum_limit && encoding.codes.max > 64;
    ConstantPool& parameters = may_saturate ? own : pool;
    const bool contrib = plan_.notation.contrib_qdq;
    const auto dequantized = [&](ValueId codes) { return here.dequantize(codes, encoding, name, parameters, contrib); };
    if (stores_codes(plan_.notation) || encoding.type == ElemType::int32) {
      const Tensor codes = layer ? encode_weights(*layer, quantizer) : encode(*model_.constant(value), quantizer);
      if (!is_packed(use.node, encoding)) return dequantized(add_codes(pool, name + "_q", codes, encoding));
      // The runtime widens them once, when it loads the model, and then fuses the kernel as it does for 8 bits.
      return dequantized(here.cast(pool.add(name + "_q", to_int4(codes)), ElemType::int8));
    }
    const Tensor floats = layer && (quantizer.pair_sum_limit || quantizer.codes || encoding.has_four_bits())
                              ? nudged_weights(*layer, quantizer)
                              : convert(*model_.constant(value), ElemType::float32);
    return dequantized(here.quantize(pool.add(name, floats), encoding, name, parameters, contrib));
  }

  /// The runtime fuses only a DQ that is in its reader's graph.
  ValueId read(Use use, QuantizerId id, const std::optional<Layer>& layer) {
    const ValueId value = model_[use.node].inputs[use.slot];
    const std::string& name = model_[value].name;
    const Encoding& encoding = plan_[id].encoding;
    Cursor here = Cursor::before(model_, use.node);
    if (model_.constant(value)) return read_constant(use, plan_[id], layer);
    const auto rounding = rounded_.find(value);
    const bool is_rounded = rounding != rounded_.end() && plan_[rounding->second.quantizer].encoding == encoding;
    if (rounding == rounded_.end() && converter_encoding(model_, model_[value].producer) == encoding) return value;
    if (plan_.notation.dedicated_pairs && (!is_rounded || rounding->second.exact != ValueId::none))
      return dequantize(here, quantize(here, is_rounded ? rounding->second.exact : value, encoding, name), encoding,
                        name);
    if (is_rounded) id = rounding->second.quantizer;
    const auto [codes, are_new] = codes_.try_emplace({value, id});
    if (are_new) {
      Cursor at_source = Cursor::after_definition(model_, value);
      codes->second = quantize(at_source, value, encoding, name);
    }
    const auto [known, is_new] = dequantized_.try_emplace({codes->second, model_[use.node].scope});
    if (is_new) known->second = dequantize(here, codes->second, encoding, name);
    return known->second;
  }

  /// `value` becomes what float readers see of the codes.
  void define(Cursor& cursor, ValueId value, QuantizerId quantizer, ValueId codes, ValueId exact = ValueId::none) {
    const Encoding& encoding = plan_[quantizer].encoding;
    const ValueId floats = dequantize(cursor, codes, encoding, model_[value].name);
    produce_instead(model_, cursor.cast(floats, model_[value].type.elem), value);
    rounded_[value] = {quantizer, codes, exact};
    codes_[{value, quantizer}] = codes;
    if (model_[value].type.elem == ElemType::float32) dequantized_[{codes, model_[value].scope}] = value;
    // An imported graph may have a Q of its own here, for a reader of codes.
    for (const Use use : std::vector(model_[value].uses)) {
      if (!is_quantize(model_[use.node]) || converter_encoding(model_, use.node) != encoding) continue;
      model_.replace_uses(model_[use.node].output(), codes);
      model_.remove(use.node);
    }
  }

  void write_output(NodeId id, std::size_t slot, bool in_single) {
    const ValueId value = model_[id].outputs[slot];
    if (value == ValueId::none) return;
    const std::string& name = model_[value].name;
    const ElemType type = model_[value].type.elem;
    const auto planned = plan_.values.find(value);
    if (planned == plan_.values.end() && (!in_single || !is_float(type) || type == ElemType::float32)) return;
    const ValueId exact = model_.add_value(model_[id].scope, name + "_exact", {in_single ? ElemType::float32 : type});
    model_.set_node_output(id, slot, exact);
    Cursor cursor = Cursor::after_definition(model_, exact);
    if (planned == plan_.values.end()) return produce_instead(model_, cursor.cast(exact, type), value);
    define(cursor, value, planned->second, quantize(cursor, exact, plan_[planned->second].encoding, name), exact);
  }

  Model& model_;
  const Plan& plan_;
  ConstantPool& constants_;
  /// The values that exist only as codes.
  std::map<ValueId, Rounding> rounded_;
  std::map<std::pair<ValueId, QuantizerId>, ValueId> codes_;
  std::map<ValueId, std::vector<std::pair<Encoding, ValueId>>> copies_of_codes_;
  /// By the codes.
  std::map<std::pair<ValueId, GraphId>, ValueId> dequantized_;
};

/// Returns the same values, through nodes that the runtime's patterns do not see through.
ValueId guarded(Model& model, NodeId reader, ValueId input, ConstantPool& constants) {
  const ElemType type = model[input].type.elem;
  const std::string& name = model[input].name;
  Cursor cursor = Cursor::before(model, reader);
  if (needs_channels_first(model[reader])) {
    // The runtime moves a Transpose through a Min, but not through a Flatten.
    const ValueId shape = cursor.add("Shape", {input}, name + "_shape", ElemType::int64);
    return cursor.add("Reshape", {cursor.add("Flatten", {input}, name + "_flat", type), shape}, name + "_kept", type);
  }
  const ValueId infinity =
      constants.add("infinity", convert(Tensor::scalar(std::numeric_limits<float>::infinity()), type));
  return cursor.add("Min", {input, infinity}, name + "_kept_float", type);
}

void write_bias_ranks(Model& model, const Plan& plan, ConstantPool& constants) {
  for (const auto& [use, rank] : plan.bias_ranks) {
    const ValueId bias = model[use.node].inputs[use.slot];
    const Tensor& tensor = *model.constant(bias);
    Shape shape = tensor.shape();
    shape.insert(shape.begin(), rank - tensor.rank(), 1);
    model.set_input(use, constants.add(model[bias].name, tensor.reshaped(shape)));
  }
}

}  // namespace

void write_static_kernels(Model& model, const Plan& plan, ConstantPool& constants,
                          std::map<NodeId, ValueId>& fused_away) {
  write_bias_ranks(model, plan, constants);
  StaticWriter writer(model, plan, constants);
  writer.write_inputs();
  for (const Kernel& kernel : plan.kernels) {
    if (!model.contains(kernel.node)) continue;
    const ValueId witness = writer.write(kernel);
    if (is_static(kernel.precision) && !has(model[kernel.node], Trait::moves_values)) fused_away[kernel.node] = witness;
  }
  writer.finish();
  for (const Use use : plan.guarded)
    model.set_input(use, guarded(model, use.node, model[use.node].inputs[use.slot], constants));
}

}  // namespace bitwright
