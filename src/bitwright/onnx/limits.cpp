#include <algorithm>
#include <map>

#include "bitwright/core/error.h"
#include "bitwright/onnx/proto.h"

namespace bitwright {
namespace {

constexpr std::size_t most_nodes = 1'000'000;

/// Of some nodes, once their functions are inlined.
struct Bulk {
  std::size_t nodes = 0;
  int depth = 0;
};

/// Each function is looked at once, so a model that would expand beyond all bounds is refused at once.
class Gauge {
 public:
  explicit Gauge(const onnx::ModelProto& model) : functions_(model) {}

  Bulk bulk_of(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, int depth) {
    Bulk bulk;
    const auto add = [&](const Bulk& inner) {
      bulk = {bulk.nodes + inner.nodes, std::max(bulk.depth, inner.depth + 1)};
    };
    require_within({static_cast<std::size_t>(nodes.size()), depth});
    for (const auto& node : nodes) {
      ++bulk.nodes;
      for (const auto& attribute : node.attribute()) {
        if (attribute.has_g()) add(bulk_of(attribute.g().node(), depth + 1));
      }
      if (const auto* function = functions_.called_by(node)) add(bulk_of(*function, depth + 1));
      require_within({bulk.nodes, depth + bulk.depth});
    }
    return bulk;
  }

 private:
  static void require_within(const Bulk& bulk) {
    require_shallow(bulk.depth);
    if (bulk.nodes > most_nodes)
      fail("with its functions and sub-graphs it has more than the limit of {} nodes; split the model", most_nodes);
  }

  Bulk bulk_of(const onnx::FunctionProto& function, int depth) {
    if (!known_.contains(&function)) known_.emplace(&function, bulk_of(function.node(), depth));
    return known_.at(&function);
  }

  LocalFunctions functions_;
  std::map<const onnx::FunctionProto*, Bulk> known_;
};

}  // namespace

void require_shallow(int depth) {
  if (depth > most_nesting)
    fail("functions or sub-graphs nest more than {} deep, or a function calls itself; flatten the model", most_nesting);
}

void require_within_limits(const onnx::ModelProto& model) { Gauge(model).bulk_of(model.graph().node(), 0); }

}  // namespace bitwright
