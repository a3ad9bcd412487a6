#include "bitwright/graph/operators.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <string_view>
#include <unordered_map>

#include "bitwright/core/convert.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/einsum.h"

namespace bitwright {
namespace {

constexpr int all_inputs = -1;

struct OperatorFacts {
  unsigned traits = 0;
  /// How many leading inputs carry data.
  int data_inputs = 0;
};

std::unordered_map<std::string, OperatorFacts> build_operator_table() {
  using enum Trait;
  std::unordered_map<std::string, OperatorFacts> table;
  const auto mark = [&](std::string_view ops, Trait trait) {
    for (const std::string& op : split(ops, ' ')) table[op].traits |= static_cast<unsigned>(trait);
  };
  const auto rows = [&](std::string_view ops, int data_inputs, std::initializer_list<Trait> traits) {
    for (const std::string& op : split(ops, ' ')) table[op].data_inputs = data_inputs;
    for (const Trait trait : traits) mark(ops, trait);
  };
  rows(
      "Identity Reshape Flatten Squeeze Unsqueeze Transpose Split Slice Gather GatherElements GatherND DepthToSpace "
      "SpaceToDepth MaxPool GlobalMaxPool ReduceMin ReduceMax",
      1, {moves_values, keeps_type});
  rows("Expand Tile Resize Upsample", 1, {moves_values, keeps_type, expands});
  rows("Concat", all_inputs, {moves_values, keeps_type});
  rows("Add Sub Mul Div", 2, {arithmetic, keeps_type});
  rows("Conv ConvTranspose Gemm MatMul", 2, {product, keeps_type});
  rows("Einsum", all_inputs, {product, keeps_type});
  rows("PRelu", 2, {keeps_type});
  rows("Sum Mean Min Max", all_inputs, {keeps_type});
  rows(
      "Relu Clip LeakyRelu Sigmoid HardSigmoid HardSwish Tanh Gelu Erf Elu Selu Softplus Mish Softmax LogSoftmax Abs "
      "Neg Exp Log Sqrt Reciprocal Pow AveragePool GlobalAveragePool ReduceMean ReduceSum BatchNormalization "
      "InstanceNormalization LayerNormalization LSTM GRU RNN",
      1, {keeps_type});
  rows("Pad", 1, {keeps_type, expands});
  rows("Shape Size", 0, {reads_shape});
  rows("ConstantOfShape Range OneHot EyeLike", 0, {expands});
  rows("RandomNormal RandomUniform RandomNormalLike RandomUniformLike Multinomial Bernoulli", 0, {random});
  rows("Dropout", 1, {random, keeps_type});
  rows("QuantizeLinear DequantizeLinear DynamicQuantizeLinear", 0, {quantized});
  rows("QLinearConv QLinearMatMul ConvInteger MatMulInteger", 0, {quantized, product});
  rows(
      "QGemm QLinearAdd QLinearMul QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QLinearAveragePool "
      "QLinearGlobalAveragePool QLinearConcat QLinearWhere DynamicQuantizeLSTM QAttention GatherBlockQuantized",
      0, {quantized});
  rows("DynamicQuantizeMatMul MatMulIntegerToFloat MatMulNBits", 0, {quantized, product});
  mark("QGemm DynamicQuantizeLSTM QAttention", product);

  constexpr std::string_view activations =
      "Relu Clip LeakyRelu Sigmoid HardSigmoid HardSwish Tanh Gelu Elu Selu Softplus Mish";
  mark(activations, activation);
  mark(activations, elementwise);
  mark("Add Sub Mul Div Sum Mean Min Max Pow Erf Abs Neg Exp Log Sqrt Reciprocal Cast Floor Ceil Round Sin Cos",
       elementwise);
  mark("Reshape Flatten Squeeze Unsqueeze", reshapes);
  mark("Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Gather Expand", type_agnostic);
  mark("MaxPool AveragePool GlobalMaxPool GlobalAveragePool", pools);
  mark("RNN GRU LSTM", recurrent);
  mark("NonMaxSuppression TopK NonZero Compress", selects);
  mark("Relu Sigmoid HardSigmoid Softmax Softplus Abs Exp Sqrt", non_negative);
  return table;
}

const std::unordered_map<std::string, OperatorFacts>& operator_table() {
  static const auto table = build_operator_table();
  return table;
}

OperatorFacts facts_of(const Node& node) {
  const auto& table = operator_table();
  const auto found = table.find(node.op);
  if (found == table.end()) return {};
  // The runtime has its own copies of the quantization operators.
  const bool listed = node.domain.empty() || (found->second.traits & static_cast<unsigned>(Trait::quantized)) != 0;
  return listed ? found->second : OperatorFacts{};
}

/// Where an operator that is no plain layer has weights. A negative axis counts from the end.
struct WeightInput {
  int slot;
  int least_rank;
  int channel_axis;
};

std::vector<WeightInput> weight_inputs_of_einsum(const Equation& equation) {
  std::vector<WeightInput> inputs;
  for (const std::string& labels : equation.operands) {
    const std::size_t channel = labels.find_last_of(equation.result);
    const bool is_counted_from_end = channel != std::string::npos && labels.find('.', channel) == std::string::npos;
    inputs.push_back({static_cast<int>(inputs.size()), std::max(2, static_cast<int>(labels.size())),
                      is_counted_from_end ? static_cast<int>(channel) - static_cast<int>(labels.size()) : 0});
  }
  return inputs;
}

std::vector<WeightInput> weight_inputs(const Node& node) {
  static const std::map<std::string, std::vector<WeightInput>> fixed = [] {
    std::map<std::string, std::vector<WeightInput>> table;
    const auto rows = [&](const std::string& domain, std::string_view ops, const std::vector<WeightInput>& inputs) {
      for (const std::string& op : split(ops, ' ')) table[fmt::format("{}:{}", domain, op)] = inputs;
    };
    rows("", "LSTM GRU RNN", {{1, 3, 1}, {2, 3, 1}});
    rows("", "MatMul", {{0, 2, -2}});
    rows("", "GatherND GatherElements", {{0, 2, 0}});
    rows("", "DeformConv", {{1, 3, 0}});
    rows(contrib_domain, "Attention PackedAttention DecoderMaskedSelfAttention GemmFastGelu", {{1, 2, -1}});
    rows(contrib_domain, "LongformerAttention", {{1, 2, -1}, {4, 2, -1}});
    rows(contrib_domain, "DecoderAttention", {{2, 2, -1}, {3, 2, -1}});
    rows(contrib_domain, "EmbedLayerNormalization", {{2, 2, 0}, {3, 2, 0}, {4, 2, 0}});
    rows(contrib_domain, "FusedConv NhwcConv NhwcFusedConv", {{1, 3, 0}});
    rows(contrib_domain, "ConvTransposeWithDynamicPads", {{1, 3, 1}});
    rows(contrib_domain, "AttnLSTM", {{1, 3, 1}, {2, 3, 1}});
    rows("com.microsoft.nchwc", "Conv", {{1, 3, 0}});
    return table;
  }();
  if (const auto found = fixed.find(node.domain + ":" + node.op); found != fixed.end()) return found->second;
  if (const auto equation = Equation::of(node)) return weight_inputs_of_einsum(*equation);
  if (node.is("Gather")) return {{0, 2, static_cast<int>(node.get_int("axis"))}};
  if (node.is("Gemm")) return {{0, 2, node.get_int("transA") != 0 ? 1 : 0}};
  const bool is_product = node.op == "FusedGemm" || node.op == "FusedMatMul" || node.op == "TransposeMatMul";
  if (node.domain == contrib_domain && is_product) return {{1, 2, node.get_int("transB") != 0 ? -2 : -1}};
  return {};
}

const Tensor* float_constant(const Model& model, ValueId id) {
  const Tensor* tensor = model.constant(id);
  return tensor && is_float(tensor->type()) && tensor->size() > 0 ? tensor : nullptr;
}

/// Fills in what depends on the operator; false if it is none of the four, or its weight's rank is impossible.
bool describe_layer(const Model& model, const Node& node, Layer& layer) {
  const int rank = layer.weights.rank();
  if (node.is("Conv") || node.is("ConvTranspose")) {
    layer.convolves = true;
    layer.groups = node.get_int("group", 1);
    layer.channel_axis = node.is("Conv") ? 0 : 1;
    layer.reduction_axis = 1 - layer.channel_axis;
    layer.input_axis = layer.output_axis = 1;
    layer.output_rank = rank;
    return rank >= 3 && layer.groups > 0 && layer.weights.shape()[0] % layer.groups == 0;
  }
  layer.output_axis = -1;
  if (node.is("Gemm")) {
    layer.channel_axis = node.get_int("transB") != 0 ? 0 : 1;
    layer.reduction_axis = 1 - layer.channel_axis;
    layer.input_axis = node.get_int("transA") != 0 ? 0 : -1;
    layer.output_rank = 2;
    return rank == 2;
  }
  layer.channel_axis = rank - 1;
  layer.reduction_axis = rank - 2;
  layer.input_axis = -1;
  if (const auto& dims = model[node.input(0)].type.dims) {
    layer.output_rank = dims->size() == 1 ? rank - 1 : std::max(rank, static_cast<int>(dims->size()));
  }
  return node.is("MatMul") && rank >= 2;
}

}  // namespace

bool has(const Node& node, Trait trait) {
  const bool interpolates = (node.is("Resize") || node.is("Upsample")) &&
                            (node.get<std::string>("mode", "nearest") != "nearest" ||
                             node.get<std::string>("coordinate_transformation_mode", "") == "tf_crop_and_resize");
  if (trait == Trait::moves_values && interpolates) return false;
  return (facts_of(node).traits & static_cast<unsigned>(trait)) != 0;
}

std::vector<std::string> data_operators() {
  std::vector<std::string> ops{"Attention"};
  for (const auto& [op, facts] : operator_table()) {
    if (facts.data_inputs != 0) ops.push_back(op);
  }
  std::ranges::sort(ops);
  return ops;
}

bool is_quantized(const Model& model) {
  return std::ranges::any_of(model.nodes(), [&](NodeId id) { return has(model[id], Trait::quantized); });
}

std::vector<int> data_slots(const Node& node) {
  const int count = facts_of(node).data_inputs;
  std::vector<int> slots(count == all_inputs ? node.inputs.size() : count);
  std::iota(slots.begin(), slots.end(), 0);
  std::erase_if(slots, [&](int slot) { return node.input(slot) == ValueId::none; });
  return slots;
}

std::optional<Bounds> clamp_bounds(const Model& model, const Node& node) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  if (node.is("Relu")) return Bounds{0, infinity};
  if (!node.is("Clip")) return std::nullopt;
  Bounds bounds{node.get("min", -infinity), node.get("max", infinity)};
  for (const auto& [slot, bound] : {std::pair{1, &bounds.low}, std::pair{2, &bounds.high}}) {
    if (node.input(slot) == ValueId::none) continue;
    const Tensor* tensor = float_constant(model, node.input(slot));
    const auto narrowed = tensor && tensor->size() == 1 ? try_convert(*tensor, ElemType::float32) : std::nullopt;
    if (!narrowed) return std::nullopt;
    *bound = narrowed->values<float>()[0];
  }
  return bounds;
}

std::optional<Layer> as_layer(const Model& model, const Node& node) {
  const Tensor* weights = float_constant(model, node.input(1));
  if (!weights || node.input(0) == ValueId::none || model.constant(node.input(0)) || node.output() == ValueId::none) {
    return std::nullopt;
  }
  Layer layer{.weights = *weights};
  if (!describe_layer(model, node, layer)) return std::nullopt;
  layer.channels = weights->shape()[layer.channel_axis] * (node.is("ConvTranspose") ? layer.groups : 1);
  layer.takes_bias = !node.is("MatMul");
  const Tensor* bias = float_constant(model, node.input(2));
  const bool plain_bias = bias && bias->shape() == Shape{layer.channels} && node.get("beta", 1.0F) == 1;
  layer.plain = node.get("alpha", 1.0F) == 1 && (node.input(2) == ValueId::none || plain_bias);
  return layer;
}

std::vector<Weight> weights_of(const Model& model, const Node& node) {
  if (const auto layer = as_layer(model, node)) return {{1, layer->channel_axis}};
  std::vector<Weight> weights;
  for (const auto& [slot, least_rank, axis] : weight_inputs(node)) {
    const Tensor* tensor = float_constant(model, node.input(slot));
    if (tensor && tensor->rank() >= least_rank && axis >= -tensor->rank() && axis < tensor->rank())
      weights.push_back({slot, axis < 0 ? axis + tensor->rank() : axis});
  }
  return weights;
}

void spread_element_types(Model& model) {
  std::vector<NodeId> pending = model.nodes();
  while (!pending.empty()) {
    const Node& node = model[pending.back()];
    pending.pop_back();
    const std::vector<Weight> weights = node.domain.empty() ? std::vector<Weight>{} : weights_of(model, node);
    if (!has(node, Trait::keeps_type) && weights.empty()) continue;
    std::vector<ValueId> alike{node.output()};
    for (const Weight& weight : weights) alike.push_back(node.inputs[weight.slot]);
    for (const int slot : data_slots(node)) alike.push_back(node.inputs[slot]);
    std::erase(alike, ValueId::none);
    const auto typed = [&](ValueId id) { return model[id].type.elem != ElemType::undefined; };
    const auto known = std::ranges::find_if(alike, typed);
    if (known == alike.end()) continue;
    for (const ValueId id : alike) {
      if (typed(id)) continue;
      model.set_type(id, {model[*known].type.elem});
      if (model[id].producer != NodeId::none) pending.push_back(model[id].producer);
      for (const Use use : model[id].uses) pending.push_back(use.node);
    }
  }
}

ValueId output_past_bias(const Model& model, NodeId layer) {
  const ValueId own = model[layer].output();
  const NodeId reader = model.sole_consumer(own);
  const auto is_constant = [&](ValueId id) { return model.constant(id) != nullptr; };
  const bool adds_bias =
      reader != NodeId::none && model[reader].is("Add") && std::ranges::any_of(model[reader].inputs, is_constant);
  return adds_bias ? model[reader].output() : own;
}

ValueId residual_of(const Model& model, NodeId layer) {
  for (ValueId value = model[layer].output(); model.sole_consumer(value) != NodeId::none;) {
    const Node& reader = model[model.sole_consumer(value)];
    const ValueId other = reader.input(reader.input(0) == value ? 1 : 0);
    const bool adds = reader.is("Add") || (reader.domain == contrib_domain && reader.op.starts_with("Skip"));
    if (adds && !model.constant(other)) return other;
    if (!reader.is("Add") && !has(reader, Trait::reshapes)) break;
    value = reader.output();
  }
  return ValueId::none;
}

}  // namespace bitwright
