/// Decides how each node of a simplified float model is quantized.
#pragma once

#include <cstdint>

#include "bitwright/observe/statistics.h"
#include "bitwright/plan/mapping.h"
#include "bitwright/plan/plan.h"
#include "bitwright/plan/target.h"
#include "bitwright/quant/known.h"

namespace bitwright {

/// With fewer weights, the nodes that expand them take the room that storing them smaller saves.
constexpr std::int64_t least_stored_weights = 128;

struct PlanOptions {
  /// Weights fewer than this stay as they are where they would only be stored smaller.
  std::int64_t least_stored_weights = 0;
  /// They take precedence over the statistics.
  const KnownEncodings* known = nullptr;
  /// Quantizers of weights that are settled already.
  const std::map<Use, Quantizer>* weights = nullptr;
  /// These layers get this precision instead of their rule's, since their rounding costs the most accuracy.
  std::map<NodeId, Precision> spared;
  /// Whether the global rule's 4-bit blocks also hold for tables, and for the head that scores their rows.
  bool narrow_vocabulary = false;
  /// The runtime has kernels for them, so a layer that must have more bits than its rule's blocks keeps blocks.
  bool has_8_bit_blocks = true;
  /// These configs take the place of the rules for their nodes. Each comes with the words that name its source.
  std::map<NodeId, std::pair<Config, std::string>> chosen;
  /// Whether a rule's bias correction is made here, from the statistics.
  bool corrects_biases = true;
  /// If it is set, the float layers of a model that came quantized go on computing in float, with weights stored so.
  std::optional<Precision> float_storage;
};

/// A layer that cannot have the precision of its rule gets 8-bit storage, or stays in float, and the plan says why.
/// `statistics` may be null if no rule needs them. Throws `Error` if they are another model's.
Plan make_plan(const Model& model, const Mapping& mapping, const Target& target, const Statistics* statistics,
               const PlanOptions& options = {});

/// The precision that such a plan gives each node, which takes far less time. A static one is as it runs.
std::map<NodeId, Precision> precisions_under(const Model& model, const Mapping& mapping, const Target& target,
                                             const Statistics* statistics, const PlanOptions& options = {});

}  // namespace bitwright
