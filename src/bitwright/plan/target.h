/// What a runtime and its hardware can do with quantized graphs. A target is a data file; see docs/targets.md.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "bitwright/plan/config.h"
#include "bitwright/plan/encoding.h"

namespace bitwright {

struct OperatorSupport {
  /// The precisions at which it computes in integers.
  std::set<Precision> precisions;
  /// Whether its integer kernel can give a float result.
  bool float_output = false;
  /// Whether its kernel only moves codes, so that input and output must share a quantizer.
  bool same_scale = false;
  /// Whether it runs in integers even where that leads to no integer layer.
  bool anywhere = false;
  /// The activations that its output quantizer can stand in for.
  std::set<std::string> absorbs;
};

struct Target {
  std::string name;
  std::string description;
  /// All that it offers, ways of storing weights included.
  std::vector<Precision> precisions;
  Scheme activations;
  /// With a scale per channel they are symmetric, since kernels take one zero point.
  Scheme weights = signed_weights;
  bool per_channel = true;
  /// Neighbouring weight codes may sum to no more than this in size, or their products would saturate.
  std::optional<int> pair_sum_limit;
  /// The runtime quantizes a float layer that lies between two quantizers, unless a no-op stands in its way.
  bool guard_float_layers = false;
  /// The runtime makes a float Gemm of a MatMul and its bias, unless the bias has the rank of the output.
  bool guard_matmul_bias = false;
  /// The runtime wants biases as floats.
  bool float_bias = false;
  /// Whether nodes inside If, Loop and Scan are quantized.
  bool subgraphs = true;
  Notation notation;
  std::map<std::string, OperatorSupport> operators;

  /// Null if the operator has no integer kernel at that precision.
  const OperatorSupport* kernel(const std::string& op, Precision precision) const;
  /// Throws `Error` listing what the target offers instead.
  void require(Precision precision) const;
};

constexpr std::string_view default_target = "ort-cpu";

/// A built-in target by its name, or a file. Throws `Error` naming the field and the remedy.
Target load_target(std::string_view name_or_path = default_target);
Target parse_target(std::string_view text);

/// A target file, in JSON, with every field.
std::string serialize(const Target& target);

}  // namespace bitwright
