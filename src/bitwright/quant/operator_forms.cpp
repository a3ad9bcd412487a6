#include "bitwright/quant/operator_forms.h"

#include "bitwright/graph/parameters.h"

namespace bitwright {
namespace {

bool fills_outside(const Model& model, const Node& node, const Encoding* input) {
  if (!node.is("Pad") || node.get<std::string>("mode", "constant") != "constant") return false;
  const auto fill = fill_of(model, node);
  if (!fill || !input) return fill != 0;
  return *fill < input->range().min - input->scales[0] || *fill > input->range().max + input->scales[0];
}

bool has_unusual_rounding(const Node& node) {
  if (!node.is("Resize") || node.get<std::string>("mode", "nearest") != "nearest") return false;
  const std::string rounding = node.get<std::string>("nearest_mode", "round_prefer_floor");
  return node.get("coordinate_transformation_mode", std::string()) == "asymmetric" ? rounding != "floor"
                                                                                   : !rounding.starts_with("round");
}

}  // namespace

std::optional<std::string> lacked_form(const Model& model, const Node& node, const OperatorSupport& support,
                                       const Encoding* input, const Encoding* output) {
  using enum OperatorForm;
  const auto lacks = [&](OperatorForm form) { return support.lacks.contains(form); };
  if (lacks(overhanging_windows) && has_overhanging_windows(model, node))
    return "its windows reach further past the input than the kernel can";
  if (lacks(fill_outside_input) && fills_outside(model, node, input))
    return "the kernel can fill only with a value within its input's range";
  if (const auto bounds = clamp_bounds(model, node); lacks(bounds_without_zero) && bounds &&
                                                     (bounds->low > 0 || bounds->high < 0) &&
                                                     (!input || !output || *input == *output))
    return "the kernel ignores bounds that do not hold 0";
  if (lacks(unusual_rounding) && has_unusual_rounding(node))
    return "the kernel takes 'floor' only with asymmetric coordinates, and else rounds to the nearest";
  if (lacks(wide_constant_left) && model.constant(node.input(0)) && input && bit_width(input->type) > 8)
    return "the kernel takes a constant on the left only in 8 bits";
  return std::nullopt;
}

bool has_other_pairs(const Layer& layer, const Target& target) {
  const std::int64_t channels = layer.weights.shape()[layer.reduction_axis];
  const std::int64_t positions = layer.weights.size() / channels / layer.weights.shape()[layer.channel_axis];
  return target.pair_sum_limit && target.pairs_per_position && channels > 1 && channels % 2 == 1 && positions > 1;
}

}  // namespace bitwright
