/// Every decision about quantizing one float graph, as plain data.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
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
  /// For an activation: the range that the encoding was chosen to cover.
  std::optional<Range> range;
  /// For a weight: its codes, where they are not the nearest.
  std::optional<Tensor> codes;
  bool operator==(const Quantizer&) const = default;
};

/// Why a node has its precision. People read the text, and code asks for the kind. A plan file stores only the text.
struct Reason {
  enum class Kind : std::uint8_t { other, name_rule, unreached, no_range };

  std::string text;
  Kind kind = Kind::other;
};

/// One node, with the activation that runs as part of it.
struct Kernel {
  NodeId node = NodeId::none;
  /// A Relu or Clip whose work the output's quantizer does.
  NodeId absorbed = NodeId::none;
  Precision precision = Precision::float32;
  /// Whether reports list it: it has weights, multiplies matrices, is unknown to us, or has a rule of its own.
  bool is_layer = false;
  Reason reason;
  /// For a layer on integer hardware: input scale times weight scale over output scale, for each weight scale.
  std::vector<Rescale> rescales;

  /// Returns the node that gives the kernel's result.
  NodeId last() const { return absorbed == NodeId::none ? node : absorbed; }
  void leave_in_float(std::string why = {}) {
    precision = Precision::float32;
    reason = {std::move(why)};
  }
};

/// Nodes that run as one kernel.
struct Fusion {
  /// The rewrite that made it.
  std::string rule;
  /// In running order.
  std::vector<NodeId> members;
  /// How the outputs of members were encoded before they came to lie inside it. They are no longer rounded.
  std::map<NodeId, QuantizerId> interior;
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
  std::vector<Fusion> fusions;
  /// The model's inputs and outputs that are codes, by name. Their values have quantizers.
  std::set<std::string> integer_ports;
  /// The width of the multipliers in `Kernel::rescales`; 0 for none.
  int multiplier_bits = 0;
  /// No-ops go before these inputs, to keep the runtime from rewriting their nodes into something worse.
  std::vector<Use> guarded;
  /// These biases are written with the rank of their layer's output, to keep the runtime from fusing the two in float.
  std::map<Use, int> bias_ranks;
  /// What is added to each element of these float biases.
  std::map<Use, std::vector<float>> corrections;
  Notation notation;
  /// The scales of blocks are stored in float16. Only language models ask for it, as OpenVINO cannot load the result.
  bool has_half_scales = false;
  /// The tensors that have a rule and no quantizer.
  std::vector<std::string> idle_tensor_rules;
  /// The weights whose known encodings the target cannot take.
  std::vector<std::string> encoded_anew;

  const Quantizer& operator[](QuantizerId id) const { return quantizers.at(static_cast<std::size_t>(id)); }

  /// A node that the plan lacks has a default `Kernel`, which is in float.
  std::map<NodeId, Kernel> kernels_by_node() const {
    std::map<NodeId, Kernel> all;
    for (const Kernel& kernel : kernels) all[kernel.node] = kernel;
    return all;
  }
  QuantizerId add(Quantizer quantizer) {
    quantizers.push_back(std::move(quantizer));
    return static_cast<QuantizerId>(quantizers.size() - 1);
  }
};

}  // namespace bitwright
