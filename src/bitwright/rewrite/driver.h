/// Applies local rewrites until none has more to do.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "bitwright/graph/patch.h"

namespace bitwright {

struct NoMatch {};
constexpr NoMatch no_match;

/// The pattern is there, but changing it would not be safe.
struct Decline {
  std::string reason;
};

using Rewrite = std::variant<NoMatch, Decline, Patch>;

struct RewriteRule {
  std::string name;
  /// Looks at one node, and never touches the model.
  std::function<Rewrite(const Model&, NodeId)> match;
};

struct RewriteEvent {
  std::string rule;
  std::string node;
  /// Empty if the rewrite was applied.
  std::string declined;
};

/// Removes dead code too. Returns each change in order, and then what still declines.
std::vector<RewriteEvent> rewrite_to_fixed_point(Model& model, std::span<const RewriteRule> rules);

}  // namespace bitwright
