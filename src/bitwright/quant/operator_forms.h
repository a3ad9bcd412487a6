/// The forms of operators that a target's kernels may lack.
#pragma once

#include "bitwright/graph/model.h"
#include "bitwright/graph/operators.h"
#include "bitwright/plan/target.h"

namespace bitwright {

/// Says which form the node has that its kernel lacks, if any. Some depend on the encodings of its first input and its
/// output. Without those, a form counts unless planning avoids it by the encodings that it chooses.
std::optional<std::string> lacked_form(const Model& model, const Node& node, const OperatorSupport& support,
                                       const Encoding* input = nullptr, const Encoding* output = nullptr);

/// Says why the NPU leaves the node to the CPU, if it does. It `is_wide` if its activations have 16 bits.
std::optional<std::string> fallback_form(const Model& model, const Node& node, const OperatorSupport& support,
                                         bool is_wide);

/// Returns true if the kernel takes several inputs, all with the quantizer of its output.
inline bool joins_codes(const Node& node, const OperatorSupport& support) {
  return support.same_scale && data_slots(node).size() > 1;
}

/// Returns true if the target pairs the layer's weights otherwise than their codes were bounded. They take 7 bits then.
bool has_other_pairs(const Layer& layer, const Target& target);

}  // namespace bitwright
