/// Clip(0, 6) and a division by 6, with which both forms of HardSigmoid end. Private to this folder.
#pragma once

#include <optional>

#include "bitwright/rewrite/pattern.h"

namespace bitwright {

/// The Clip, if the node scales its output by about a sixth.
NodeId clip_of_tail(const Model& model, NodeId id);

std::optional<Decline> obstacle_to_tail(const Rewriter& rewriter, NodeId id, NodeId clip);

}  // namespace bitwright
