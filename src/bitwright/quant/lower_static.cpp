#include <limits>

#include "bitwright/core/convert.h"
#include "bitwright/graph/patch.h"
#include "bitwright/quant/weights.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

/// Between a DQ and a Q everything is float32, even in a half-precision model: integer kernels know no other scales.
class StaticWriter {
 public:
  StaticWriter(Model& model, const Plan& plan, ConstantPool& constants)
      : model_(model), plan_(plan), constants_(constants) {}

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
    for (auto use = plan_.uses.lower_bound({id, 0}); use != plan_.uses.end() && use->first.node == id; ++use) {
      model_.set_input(use->first,
                       read(use->first, plan_[use->second], use->first == Layer::weight(id) ? layer : std::nullopt));
    }
    if (layer && model_.constant(model_[id].input(2)))
      model_.set_input(Layer::bias(id), Cursor::before(model_, id).cast(model_[id].input(2), ElemType::float32));
    for (std::size_t slot = 0; slot < model_[id].outputs.size(); ++slot) write_output(id, slot);
    return layer ? model_[id].input(1) : model_[id].output();
  }

  /// Removes the conversions back to float that nothing came to need.
  void finish() {
    for (const auto& [value, quantizer] : plan_.values) {
      for (const Use use : std::vector(model_[value].uses)) {
        if (has(model_[use.node], Trait::reads_shape)) model_.set_input(use, codes_.at(value));
      }
      for (ValueId unused = value; unused != codes_.at(value) && !model_[unused].used();) {
        const NodeId producer = model_[unused].producer;
        unused = model_[producer].input(0);
        model_.remove(producer);
      }
      if (plan_.notation.dedicated_pairs && model_[exact_.at(value)].uses.size() > 1)
        remove_if_dead(model_, model_[codes_.at(value)].producer);
    }
  }

 private:
  ValueId convert_with(Cursor& cursor, bool quantizes, ValueId input, const Encoding& encoding,
                       const std::string& name) {
    const Shape shape = encoding.axis ? Shape{std::ssize(encoding.scales)} : Shape{};
    std::vector<ValueId> inputs{input, constants_.add(name + "_scale", {shape, encoding.scales})};
    if (encoding.type != ElemType::int32) inputs.push_back(constants_.add("zero_point", zero_points(encoding)));
    Attributes attributes;
    if (encoding.axis) attributes["axis"] = std::int64_t{*encoding.axis};
    constexpr std::int64_t first_opset_with_16_bits = 21;
    const bool contrib =
        plan_.notation.contrib_qdq || (bit_width(encoding.type) == 16 && model_.opset() < first_opset_with_16_bits);
    const char* domain = contrib ? contrib_domain : "";
    return quantizes ? cursor.add("QuantizeLinear", inputs, name + "_q", encoding.type, attributes, domain)
                     : cursor.add("DequantizeLinear", inputs, name + "_dq", ElemType::float32, attributes, domain);
  }

  ValueId quantize(Cursor& cursor, ValueId value, const Encoding& encoding, const std::string& name) {
    const ValueId codes = convert_with(cursor, true, cursor.cast(value, ElemType::float32), encoding, name);
    if (encoding.codes == codes_of(encoding.type)) return codes;
    // QuantizeLinear saturates only at the limits of its type.
    const auto limit = [&](std::int32_t code) {
      return constants_.add("code_limit", convert(Tensor::scalar(code), encoding.type));
    };
    return cursor.add("Clip", {codes, limit(encoding.codes.min), limit(encoding.codes.max)}, name + "_reduced",
                      encoding.type);
  }

  /// The runtime fuses only a DQ that is in its reader's graph.
  ValueId read(Use use, const Quantizer& quantizer, const std::optional<Layer>& layer) {
    const ValueId value = model_[use.node].inputs[use.slot];
    const std::string& name = model_[value].name;
    const Encoding& encoding = quantizer.encoding;
    Cursor here = Cursor::before(model_, use.node);
    if (const Tensor* constant = model_.constant(value)) {
      const ValueId codes =
          plan_.notation.float_weights && encoding.type != ElemType::int32
              ? convert_with(here, true, here.cast(value, ElemType::float32), encoding, name)
              : constants_.add(name + "_q", layer ? encode_weights(*layer, quantizer) : encode(*constant, quantizer));
      return convert_with(here, false, codes, encoding, name);
    }
    if (plan_.notation.dedicated_pairs) {
      const ValueId source = exact_.contains(value) ? exact_[value] : value;
      return convert_with(here, false, quantize(here, source, encoding, name), encoding, name);
    }
    if (!codes_.contains(value)) {
      Cursor at_source = Cursor::after_definition(model_, value);
      codes_[value] = quantize(at_source, value, encoding, name);
    }
    const auto [known, is_new] = dequantized_.try_emplace({value, model_[use.node].scope});
    if (is_new) known->second = convert_with(here, false, codes_[value], encoding, name);
    return known->second;
  }

  /// The node gets a new output, and the old one becomes what float readers see.
  void write_output(NodeId id, std::size_t slot) {
    const ValueId value = model_[id].outputs[slot];
    const std::string& name = model_[value].name;
    const auto planned = plan_.values.find(value);
    if (planned == plan_.values.end() && model_[value].type.elem == ElemType::float32) return;
    ValueId result = model_.add_value(model_[id].scope, name + "_exact", {ElemType::float32});
    model_.set_node_output(id, slot, result);
    Cursor cursor = Cursor::after_definition(model_, result);
    if (planned != plan_.values.end()) {
      const Encoding& encoding = plan_[planned->second].encoding;
      exact_[value] = result;
      codes_[value] = quantize(cursor, result, encoding, name);
      result = convert_with(cursor, false, codes_[value], encoding, name);
    }
    model_.set_node_output(model_[cursor.cast(result, model_[value].type.elem)].producer, 0, value);
    if (planned != plan_.values.end() && model_[value].type.elem == ElemType::float32)
      dequantized_[{value, model_[id].scope}] = value;
  }

  Model& model_;
  const Plan& plan_;
  ConstantPool& constants_;
  /// For a value that exists only as codes: those, and what they were rounded from.
  std::map<ValueId, ValueId> codes_;
  std::map<ValueId, ValueId> exact_;
  std::map<std::pair<ValueId, GraphId>, ValueId> dequantized_;
};

void write_guards(Model& model, const Plan& plan, ConstantPool& constants) {
  for (const Use use : plan.guarded) {
    const ValueId input = model[use.node].inputs[use.slot];
    const ElemType type = model[input].type.elem;
    const ValueId infinity =
        constants.add("infinity", convert(Tensor::scalar(std::numeric_limits<float>::infinity()), type));
    model.set_input(
        use, Cursor::before(model, use.node).add("Min", {input, infinity}, model[input].name + "_kept_float", type));
  }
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
  write_guards(model, plan, constants);
  StaticWriter writer(model, plan, constants);
  for (const Kernel& kernel : plan.kernels) {
    if (kernel.precision != Precision::w8a8) continue;
    const ValueId witness = writer.write(kernel);
    if (!has(model[kernel.node], Trait::moves_values)) fused_away[kernel.node] = witness;
  }
  writer.finish();
}

}  // namespace bitwright
