/// Every decision about quantizing one float graph, as plain data.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/graph/model.h"
#include "bitwright/plan/config.h"
#include "bitwright/plan/encoding.h"

namespace bitwright {

enum class QuantizerId : std::int32_t {};

struct Quantizer {
  enum class Kind : std::uint8_t {
    /// An activation's, from statistics.
    observed,
    /// An activation's, as the user gave it.
    fixed,
    /// A weight's, from its values.
    weight,
    /// A bias's: the input's scale times the weight's.
    derived,
  };

  Kind kind = Kind::observed;
  Encoding encoding;
  /// For a weight: the bound on the sum of each pair of neighbouring codes.
  std::optional<int> pair_sum_limit;
  /// For a bias: what is added to each element before it is rounded. Empty for nothing.
  std::vector<float> corrections;
  bool operator==(const Quantizer&) const = default;
};

/// One node, with the activation that runs as part of it.
struct Kernel {
  NodeId node = NodeId::none;
  /// A Relu or Clip whose work the output's quantizer does.
  NodeId absorbed = NodeId::none;
  Precision precision = Precision::float32;
  /// Whether reports list it: it has weights, multiplies matrices, is unknown to us, or has a rule of its own.
  bool is_layer = false;
  std::string reason;
};

/// Several values may share one quantizer.
struct Plan {
  /// The fingerprint of the model that it was made for.
  std::string fingerprint;
  std::vector<Quantizer> quantizers;
  /// Values that exist only as codes: every reader sees them rounded.
  std::map<ValueId, QuantizerId> values;
  /// Inputs that are read as codes: activations, weights and biases.
  std::map<Use, QuantizerId> uses;
  /// In running order.
  std::vector<Kernel> kernels;
  /// No-ops go before these inputs, to keep the runtime from quantizing a float layer.
  std::vector<Use> guarded;
  /// These biases are written with the rank of their layer's output, to keep the runtime from fusing the two in float.
  std::map<Use, int> bias_ranks;
  Notation notation;
  /// The tensors that have a rule and no quantizer.
  std::vector<std::string> idle_tensor_rules;

  const Quantizer& operator[](QuantizerId id) const { return quantizers.at(static_cast<std::size_t>(id)); }

  QuantizerId add(Quantizer quantizer) {
    quantizers.push_back(std::move(quantizer));
    return static_cast<QuantizerId>(quantizers.size() - 1);
  }
};

constexpr std::string_view unreached_reason = "calibration never reached it";

inline bool computes_in_integers(Precision precision) {
  return precision == Precision::w8a8 || precision == Precision::w8_dynamic;
}

}  // namespace bitwright
