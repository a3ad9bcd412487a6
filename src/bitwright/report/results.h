/// What the jobs return.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/search/recipes.h"

namespace bitwright {

/// One node, as the user's model names it.
struct NodeReport {
  std::string name;
  std::string op;
  Precision precision = Precision::float32;
  std::string reason;
  /// Whether the runtime really computes it in integers. Empty if that was not looked at.
  std::optional<bool> runs_as_integer;
};

struct QuantizeResult {
  Model model;
  /// The global precision, given or chosen. Empty if rules alone decided.
  std::optional<Precision> precision;
  std::string target;
  Verdict verdict;
  /// Nodes with weights, matrix products, unknown operators, and nodes that a rule singles out.
  std::vector<NodeReport> layers;
  /// The other nodes that the target has an integer kernel for.
  std::vector<NodeReport> operators;
  /// Empty unless the precision was chosen.
  std::vector<Trial> trials;
  std::vector<std::string> warnings;
};

struct InspectedNode {
  Origin origin;
  std::int64_t parameters = 0;
  /// Those that the target can give it, float aside.
  std::vector<Precision> precisions;
  /// Why it has none of its own.
  std::string note;
};

struct Inspection {
  std::string target;
  std::uint64_t bytes = 0;
  std::int64_t ir_version = 0;
  std::map<std::string, std::int64_t> opsets;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::int64_t parameters = 0;
  /// How many nodes there are of each type.
  std::map<std::string, std::int64_t> operators;
  /// In running order.
  std::vector<InspectedNode> nodes;
};

}  // namespace bitwright
