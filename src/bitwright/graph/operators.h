/// The one table of what is known about operators. Generic code asks here; what is not listed is left alone.
#pragma once

#include <optional>
#include <vector>

#include "bitwright/graph/model.h"

namespace bitwright {

/// That of ONNX Runtime's own operators.
constexpr const char* contrib_domain = "com.microsoft";

enum class Trait : unsigned {
  /// Every output element is one of the input elements, so both can share a scale.
  moves_values = 1U << 0,
  /// Its data inputs and its first output have one element type.
  keeps_type = 1U << 1,
  /// Adds, subtracts, multiplies or divides two operands.
  arithmetic = 1U << 2,
  /// Reads its input's shape and none of its values.
  reads_shape = 1U << 3,
  /// Its output may be far larger than its inputs.
  expands = 1U << 4,
  /// Two runs may differ.
  random = 1U << 5,
  /// Belongs to a model that is already quantized.
  quantized = 1U << 6,
  /// Sums products of its two operands, which is where models spend their time.
  product = 1U << 7,
  /// Each output element depends on the input elements at its position alone.
  elementwise = 1U << 8,
  /// Changes the shape, and neither the elements nor their order.
  reshapes = 1U << 9,
  /// Works on the codes of any encoding as it does on floats.
  type_agnostic = 1U << 10,
  pools = 1U << 11,
  activation = 1U << 12,
  recurrent = 1U << 13,
  /// Its results are never negative.
  non_negative = 1U << 14,
  /// It picks elements by their values, so a small error can change which of them come out, or their order.
  selects = 1U << 15,
};

bool has(const Node& node, Trait trait);

/// The operators that a target may give an integer kernel, in alphabetical order.
std::vector<std::string> data_operators();

/// Whether any node belongs to a quantization.
bool is_quantized(const Model& model);

/// The slots that carry the data, as opposed to shapes, indices and parameters. Empty for an unlisted operator.
std::vector<int> data_slots(const Node& node);

/// The interval that a Relu or a Clip with constant bounds confines its input to.
struct Bounds {
  float low;
  float high;
};
std::optional<Bounds> clamp_bounds(const Model& model, const Node& node);

/// A constant float input that holds learned weights.
struct Weight {
  int slot;
  /// The axis along which it has one slice per output channel.
  int channel_axis;
};
std::vector<Weight> weights_of(const Model& model, const Node& node);

/// Whether it is ONNX Runtime's Attention, which holds the weights of the queries, the keys and the values.
inline bool is_fused_attention(const Node& node) { return node.domain == contrib_domain && node.op == "Attention"; }

/// A Conv, ConvTranspose, Gemm or MatMul whose input 0 is computed and whose input 1 is a constant weight.
struct Layer {
  static constexpr Use input(NodeId node) { return {node, 0}; }
  static constexpr Use weight(NodeId node) { return {node, 1}; }
  static constexpr Use bias(NodeId node) { return {node, 2}; }

  Tensor weights;
  /// The weight axis of the output channels. A grouped ConvTranspose has only one group's channels along it.
  int channel_axis = 0;
  std::int64_t channels = 0;
  /// The weight axis of the input channels.
  int reduction_axis = 0;
  std::int64_t groups = 1;
  /// Where the channels are in the layer's input and output; negative counts from the end.
  int input_axis = 0;
  int output_axis = 0;
  /// Unknown for a MatMul whose input's rank is.
  std::optional<int> output_rank;
  bool convolves = false;
  bool takes_bias = false;
  /// Whether it computes product + bias, with no other factor and a bias that is absent or one constant per channel.
  bool plain = false;

  bool depthwise() const { return convolves && groups == channels && weights.shape()[reduction_axis] == 1; }
};
std::optional<Layer> as_layer(const Model& model, const Node& node);

/// Gives a type to values that inference could not reach, from their neighbours across type-keeping operators.
void spread_element_types(Model& model);

/// Returns the layer's output, or that of the Add that alone reads it and adds a constant.
ValueId output_past_bias(const Model& model, NodeId layer);

/// Returns the value that the layer's result is added to, past its bias and any reshaping, or `ValueId::none`.
ValueId residual_of(const Model& model, NodeId layer);

}  // namespace bitwright
