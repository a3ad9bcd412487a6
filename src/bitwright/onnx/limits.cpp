#include <map>
#include <tuple>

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
  explicit Gauge(const onnx::ModelProto& model) {
    for (const auto& function : model.functions())
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
  }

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
      const auto function =
          functions_.empty() ? functions_.end() : functions_.find({node.domain(), node.op_type(), node.overload()});
      if (function != functions_.end()) add(bulk_of(*function->second, depth + 1));
      require_within({bulk.nodes, depth + bulk.depth});
    }
    return bulk;
  }

 private:
  static void require_within(const Bulk& bulk) {
    if (bulk.depth > most_nesting)
      fail("functions or sub-graphs nest more than {} deep, or a function calls itself; flatten the model",
           most_nesting);
    if (bulk.nodes > most_nodes)
      fail("with its functions and sub-graphs it has more than the limit of {} nodes; split the model", most_nodes);
  }

  Bulk bulk_of(const onnx::FunctionProto& function, int depth) {
    if (!known_.contains(&function)) known_.emplace(&function, bulk_of(function.node(), depth));
    return known_.at(&function);
  }

  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*> functions_;
  std::map<const onnx::FunctionProto*, Bulk> known_;
};

}  // namespace

void require_within_limits(const onnx::ModelProto& model) { Gauge(model).bulk_of(model.graph().node(), 0); }

}  // namespace bitwright
