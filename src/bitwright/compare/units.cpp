#include "bitwright/compare/units.h"

#include <algorithm>
#include <map>

#include "bitwright/core/text.h"
#include "bitwright/graph/operators.h"
#include "bitwright/observe/observers.h"

namespace bitwright {
namespace {

std::set<std::string> words(std::string_view text) {
  const std::vector<std::string> parts = split(text, ' ');
  return {parts.begin(), parts.end()};
}

/// For each operator, one name for all that are related to it.
std::map<std::string, std::string> kinds_of(const std::vector<std::set<std::string>>& sets) {
  std::map<std::string, std::string> kinds;
  for (const std::set<std::string>& set : sets) {
    std::set<std::string> joined;
    for (const std::string& op : set) joined.insert(kinds.try_emplace(op, op).first->second);
    for (auto& [op, kind] : kinds) {
      if (joined.contains(kind)) kind = *joined.begin();
    }
  }
  return kinds;
}

class Finder {
 public:
  Finder(const Model& model, const MatchOptions& options)
      : model_(model), options_(options), kinds_(kinds_of(options.related)) {}

  Units find() && {
    const std::vector<NodeId> order = model_.nodes();
    for (const NodeId id : order) {
      const Node& node = model_[id];
      if (node.subgraphs().empty() && !has(node, Trait::random) &&
          std::ranges::all_of(node.inputs, [&](ValueId input) { return is_fixed(input); }))
        units_.fixed.insert(node.outputs.begin(), node.outputs.end());
    }
    for (const NodeId id : order) {
      if (!joined_.contains(id) && is_matchable(id)) add(id);
    }
    return std::move(units_);
  }

 private:
  bool is_fixed(ValueId id) const { return id == ValueId::none || model_.constant(id) || units_.fixed.contains(id); }

  ValueId result_of(const Node& node) const {
    const auto found =
        std::ranges::find_if(node.outputs, [&](ValueId id) { return id != ValueId::none && model_[id].used(); });
    return found == node.outputs.end() ? ValueId::none : *found;
  }

  /// Arithmetic on shapes and indices is no part of what is compared.
  bool is_matchable(NodeId id) const {
    const Node& node = model_[id];
    const ValueId result = result_of(node);
    if (is_fixed(result) || options_.unmatchable.contains(node.op) || is_observer(model_, id)) return false;
    const ElemType type = model_[result].type.elem;
    return is_float(type) || type == ElemType::undefined || has(node, Trait::quantized);
  }

  bool applies_constants(const Node& node) const {
    return (node.is("BatchNormalization") || has(node, Trait::arithmetic)) &&
           std::ranges::count_if(node.inputs, [&](ValueId input) { return !is_fixed(input); }) == 1;
  }

  void extend(Unit& unit, NodeId id) {
    unit.nodes.push_back(id);
    unit.output = model_[id].output();
    joined_.insert(id);
  }

  void add(NodeId id) {
    const Node& node = model_[id];
    const auto kind = kinds_.find(node.op);
    Unit unit{.nodes = {id}, .output = result_of(node), .kind = kind == kinds_.end() ? node.op : kind->second};
    for (int slot = 0; slot < std::ssize(node.inputs); ++slot) {
      if (is_fixed(node.inputs[slot])) continue;
      unit.inputs.push_back(node.inputs[slot]);
      unit.slots.push_back(slot);
    }
    const bool picks_values = node.is("Gather") && !is_fixed(node.input(0));
    unit.is_reported = kind != kinds_.end() && !picks_values;
    const bool is_layer = has(node, Trait::product) && unit.inputs.size() == 1;
    NodeId next = model_.sole_consumer(unit.output);
    for (; is_layer && next != NodeId::none && applies_constants(model_[next]);
         next = model_.sole_consumer(unit.output))
      extend(unit, next);
    if ((is_layer || node.is("Add") || node.is("Mul")) && next != NodeId::none && clamp_bounds(model_, model_[next]))
      extend(unit, next);
    units_.all.push_back(std::move(unit));
  }

  const Model& model_;
  const MatchOptions& options_;
  std::map<std::string, std::string> kinds_;
  std::set<NodeId> joined_;
  Units units_;
};

}  // namespace

std::vector<std::set<std::string>> default_related_sets() {
  std::vector<std::set<std::string>> sets{
      words("Conv FusedConv ConvInteger QLinearConv"),
      words("Gemm MatMul FusedGemm FusedMatMul QGemm MatMulInteger QLinearMatMul MatMulIntegerToFloat "
            "DynamicQuantizeMatMul MatMulNBits"),
      words("LSTM DynamicQuantizeLSTM"), words("Gather GatherBlockQuantized"), words("Relu Clip")};
  for (const std::string& op : words("Add Mul Concat AveragePool GlobalAveragePool LeakyRelu Sigmoid Softmax"))
    sets.push_back({op, "QLinear" + op});
  for (const std::string& op :
       words("ConvTranspose GRU RNN MaxPool GlobalMaxPool ReduceMean Resize PRelu HardSigmoid HardSwish Tanh Gelu Elu "
             "Selu Softplus Mish LogSoftmax BatchNormalization InstanceNormalization LayerNormalization "
             "GroupNormalization RMSNormalization"))
    sets.push_back({op});
  return sets;
}

std::set<std::string> default_unmatchable() {
  return words(
      "QuantizeLinear DequantizeLinear DynamicQuantizeLinear Cast Identity Constant Shape Size Reshape Flatten Squeeze "
      "Unsqueeze Transpose Split Tile");
}

Units find_units(const Model& model, const MatchOptions& options) { return Finder(model, options).find(); }

Origin origin_of(const Model& model, NodeId id) {
  const Node& node = model[id];
  return node.origins.empty() ? Origin{model.label(id), node.op, paths_from_name(model.label(id))}
                              : model[node.origins[0]];
}

int channel_axis_of(const Model& model, const Unit& unit, int rank) {
  const Node& base = model[unit.base()];
  const auto layer = as_layer(model, base);
  const std::int64_t axis = layer ? layer->output_axis : base.is("Concat") ? base.get_int("axis") : rank >= 4 ? 1 : -1;
  return std::clamp(static_cast<int>(axis < 0 ? axis + rank : axis), 0, std::max(rank - 1, 0));
}

}  // namespace bitwright
