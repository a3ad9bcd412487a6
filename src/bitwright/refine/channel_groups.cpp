#include "bitwright/refine/channel_groups.h"

#include <numeric>

#include "bitwright/core/convert.h"
#include "bitwright/core/disjoint_sets.h"
#include "bitwright/quant/layer_matrix.h"

namespace bitwright {
namespace {

using GroupIds = std::vector<std::int32_t>;

int spatial_axes(const Layer& layer) { return layer.convolves ? layer.weights.rank() - 2 : 0; }

Tensor before_axes(const GroupIds& group_ids, int trailing) {
  Shape shape(trailing + 1, 1);
  shape[0] = std::ssize(group_ids);
  return {shape, group_ids};
}

GroupIds new_groups(ChannelGroups& groups, std::int64_t count) {
  GroupIds group_ids(count);
  std::iota(group_ids.begin(), group_ids.end(), groups.count);
  groups.count += static_cast<std::int32_t>(count);
  return group_ids;
}

/// Labels a layer's weights from the channels along one of their first two axes. A grouped convolution has only one
/// group's channels along axis 1.
Tensor weight_labels(const Layer& layer, const GroupIds& group_ids, int axis) {
  const Shape& shape = layer.weights.shape();
  if (axis == 0 || layer.groups == 1) return before_axes(group_ids, layer.weights.rank() - 1 - axis);
  const Tensor by_group({layer.groups, 1, shape[1]}, group_ids);
  Shape spread(shape.size(), 1);
  std::copy_n(shape.begin(), 2, spread.begin());
  return broadcast_to(by_group, {layer.groups, shape[0] / layer.groups, shape[1]}).reshaped(spread);
}

void undo_in_weights(ChannelGroups& groups, NodeId id, const Layer& layer, const GroupIds& group_ids) {
  groups.inputs[id] = group_ids;
  groups.sites.push_back({Layer::weight(id), weight_labels(layer, group_ids, layer.reduction_axis), true});
}

Tensor give_from_weights(ChannelGroups& groups, const Model& model, NodeId id, const Layer& layer) {
  const GroupIds& group_ids = groups.outputs[id] = new_groups(groups, layer.channels);
  groups.sites.push_back({Layer::weight(id), weight_labels(layer, group_ids, layer.channel_axis)});
  if (model[id].input(2) != ValueId::none) groups.sites.push_back({Layer::bias(id), Tensor::list(group_ids)});
  return groups.values[model[id].output()] = before_axes(group_ids, spatial_axes(layer));
}

class Tracer {
 public:
  Tracer(const Model& model, const GroupingRules& rules) : model_(model), rules_(rules) {}

  ChannelGroups run() && {
    for (const NodeId id : model_.nodes()) {
      const Node& node = model_[id];
      if (has(node, Trait::reads_shape)) continue;
      const bool is_single = node.output() != ValueId::none && model_[node.output()].type.elem == ElemType::float32;
      const std::size_t followed = is_single ? follow(id) : 0;
      for (std::size_t slot = followed; slot < node.inputs.size(); ++slot) pin(node.inputs[slot]);
    }
    for (const auto& [id, labels] : groups_.values) {
      if (model_[id].output_count > 0) pin(id);
    }
    const auto settle = [&](GroupIds& group_ids) {
      for (std::int32_t& group : group_ids) group = joined_.root(group);
    };
    const auto settle_labels = [&](Tensor& labels) {
      GroupIds group_ids = to_vector<std::int32_t>(labels);
      settle(group_ids);
      labels = {labels.shape(), std::move(group_ids)};
    };
    for (auto& [id, labels] : groups_.values) settle_labels(labels);
    for (auto& [id, group_ids] : groups_.inputs) settle(group_ids);
    for (auto& [id, group_ids] : groups_.outputs) settle(group_ids);
    for (ChannelGroups::Site& site : groups_.sites) settle_labels(site.labels);
    std::erase_if(groups_.values,
                  [](const auto& entry) { return is_pinned(entry.second.template values<std::int32_t>()); });
    return std::move(groups_);
  }

 private:
  Tensor labels_of(ValueId id) const {
    const auto found = groups_.values.find(id);
    return found == groups_.values.end() ? Tensor::scalar(0) : found->second;
  }

  void pin(ValueId id) {
    const Tensor labels = labels_of(id);
    for (const std::int32_t group : labels.values<std::int32_t>()) joined_.join(group, 0);
  }

  bool is_free(ValueId id) {
    const Tensor labels = labels_of(id);
    return std::ranges::any_of(labels.values<std::int32_t>(),
                               [&](std::int32_t group) { return joined_.root(group) != 0; });
  }

  bool can_edit(NodeId id, int slot) const {
    const Tensor* constant = model_.constant(model_[id].input(slot));
    // A copy of shared weights would make the file larger.
    return constant && constant->type() == ElemType::float32 && rules_.may_edit(id) &&
           (constant->rank() < 2 || constant->size() < 1024 || model_[model_[id].input(slot)].uses.size() == 1);
  }

  /// Labels the node's outputs, and returns how many of its first inputs that has taken care of.
  std::size_t follow(NodeId id) {
    const Node& node = model_[id];
    if (const auto layer = as_layer(model_, node)) return follow_layer(id, *layer);
    if (node.is("LayerNormalization")) return follow_normalization(id);
    if (node.is("Mul") || node.is("Div")) return follow_product(id);
    if (node.is("Add") || node.is("Sub") || node.is("Sum") || node.is("Max") || node.is("Min")) return follow_sum(id);
    const std::vector<int> slots = data_slots(node);
    if (std::ranges::none_of(slots, [&](int slot) { return is_free(node.inputs[slot]); })) return 0;
    const auto bounds = clamp_bounds(model_, node);
    const bool passes_clip = bounds && bounds->low <= 0 && bounds->high > 0 && rules_.passes_clip(id);
    if (node.is("Relu") || node.is("LeakyRelu") || node.is("PRelu") || node.is("Identity") || passes_clip) {
      groups_.values[node.output()] = labels_of(node.input(0));
      return 1;
    }
    const auto inputs = transformed(slots, [&](int slot) { return labels_of(node.inputs[slot]); });
    const auto moved = moved_labels(model_, node, inputs);
    if (!moved) return 0;
    for (std::size_t slot = 0; slot < moved->size(); ++slot) {
      if (node.outputs[slot] != ValueId::none && (*moved)[slot].size() > 0)
        groups_.values[node.outputs[slot]] = compact_labels((*moved)[slot]);
    }
    return slots.size();
  }

  std::size_t follow_layer(NodeId id, const Layer& layer) {
    const auto matrix = LayerMatrix::of(layer);
    if (!matrix || !can_edit(id, 1)) return 0;
    if (layer.plain) give_from_weights(groups_, model_, id, layer);
    if (layer.input_axis == 0) return 0;
    const GroupIds group_ids =
        groups_along(labels_of(model_[id].input(0)), spatial_axes(layer), matrix->input_channels());
    if (group_ids.empty()) return 0;
    undo_in_weights(groups_, id, layer, group_ids);
    return 1;
  }

  /// Gives the constant new channel groups, if it has one element for each channel of one axis.
  bool give_from_constant(Use use) {
    const Tensor* constant = model_.constant(model_[use.node].input(use.slot));
    if (!can_edit(use.node, use.slot) || constant->size() < 2 ||
        std::ranges::max(constant->shape()) != constant->size())
      return false;
    const Tensor labels = compact_labels({constant->shape(), new_groups(groups_, constant->size())});
    groups_.sites.push_back({use, groups_.values[model_[use.node].output()] = labels});
    return true;
  }

  std::size_t follow_normalization(NodeId id) {
    const bool has_shift = model_[id].input(2) != ValueId::none;
    if ((!has_shift || can_edit(id, 2)) && give_from_constant({id, 1}) && has_shift)
      groups_.sites.push_back({{id, 2}, labels_of(model_[id].output())});
    return 0;
  }

  /// A constant with channels takes any gain in or out. Otherwise one operand carries its gains through.
  std::size_t follow_product(NodeId id) {
    const Node& node = model_[id];
    const bool commutes = node.is("Mul");
    for (const int slot : {0, 1}) {
      if (!commutes || !give_from_constant({id, slot})) continue;
      const Tensor incoming = labels_of(node.input(1 - slot));
      if (incoming.shape() != labels_of(node.output()).shape()) return 0;
      groups_.sites.push_back({{id, slot}, incoming, true});
      return 2;
    }
    const int carrier = commutes && !is_free(node.input(0)) ? 1 : 0;
    pin(node.input(1 - carrier));
    groups_.values[node.output()] = labels_of(node.input(carrier));
    return 2;
  }

  std::size_t follow_sum(NodeId id) {
    const Node& node = model_[id];
    const auto first = std::ranges::find_if(node.inputs, [&](ValueId input) { return !model_.constant(input); });
    if (first == node.inputs.end()) return 0;
    const Tensor labels = labels_of(*first);
    for (int slot = 0; slot < std::ssize(node.inputs); ++slot) {
      if (const Tensor* constant = model_.constant(node.inputs[slot])) {
        const Shape shape = broadcast_shape(constant->shape(), labels.shape()).value_or(Shape{0});
        if (!can_edit(id, slot) || element_count(shape) != std::max(constant->size(), labels.size())) return 0;
      } else if (!unite(labels, labels_of(node.inputs[slot]))) {
        return 0;
      }
    }
    for (int slot = 0; slot < std::ssize(node.inputs); ++slot) {
      if (model_.constant(node.inputs[slot])) groups_.sites.push_back({{id, slot}, labels});
    }
    groups_.values[node.output()] = labels;
    return node.inputs.size();
  }

  bool unite(const Tensor& a, const Tensor& b) {
    const auto shape = broadcast_shape(a.shape(), b.shape());
    if (!shape || element_count(*shape) != std::max(a.size(), b.size())) return false;
    const GroupIds left = to_vector<std::int32_t>(broadcast_to(a, *shape));
    const GroupIds right = to_vector<std::int32_t>(broadcast_to(b, *shape));
    for (std::size_t i = 0; i < left.size(); ++i) {
      const std::int32_t one = joined_.root(left[i]);
      const std::int32_t other = joined_.root(right[i]);
      joined_.join(std::max(one, other), std::min(one, other));
    }
    return true;
  }

  const Model& model_;
  const GroupingRules& rules_;
  ChannelGroups groups_;
  DisjointSets<std::int32_t> joined_;
};

}  // namespace

GroupIds groups_along(const Tensor& labels, int axis_from_end, std::int64_t count) {
  const Shape shape = before_axes(GroupIds(count), axis_from_end).shape();
  const Tensor compact = compact_labels(labels);
  return broadcast_shape(compact.shape(), shape) == shape ? to_vector<std::int32_t>(broadcast_to(compact, shape))
                                                          : GroupIds{};
}

void ChannelGroups::feed(const Model& model, std::span<const NodeId> readers) {
  const GroupIds fresh = new_groups(*this, std::ssize(inputs.at(readers[0])));
  for (const NodeId id : readers) {
    const Layer layer = as_layer(model, model[id]).value_or(Layer{});
    sites.push_back({Layer::input(id), before_axes(fresh, spatial_axes(layer))});
    undo_in_weights(*this, id, layer, fresh);
  }
}

void ChannelGroups::drain(const Model& model, NodeId writer, NodeId result) {
  const Tensor labels = give_from_weights(*this, model, writer, as_layer(model, model[writer]).value_or(Layer{}));
  sites.push_back({{result, Factor::output}, values[model[result].output()] = labels, true});
}

std::vector<Factor> ChannelGroups::factors(const Model& model, const std::vector<std::int8_t>& exponents) const {
  std::map<NodeId, std::size_t> positions;
  for (const NodeId id : model.nodes()) positions.emplace(id, positions.size());
  std::vector<Factor> all;
  for (const Site& site : sites) {
    std::vector<std::int8_t> own;
    for (const std::int32_t group : site.labels.values<std::int32_t>())
      own.push_back(static_cast<std::int8_t>(site.inverts ? -exponents[group] : exponents[group]));
    if (std::ranges::count(own, 0) < std::ssize(own))
      all.push_back({positions.at(site.use.node), site.use.slot, {site.labels.shape(), std::move(own)}});
  }
  return all;
}

ChannelGroups group_channels(const Model& model, const GroupingRules& rules) { return Tracer(model, rules).run(); }

}  // namespace bitwright
