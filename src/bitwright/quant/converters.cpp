#include "bitwright/quant/converters.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"

namespace bitwright {

bool is_quantize(const Node& node) { return node.op == "QuantizeLinear" && has(node, Trait::quantized); }

bool is_dequantize(const Node& node) { return node.op == "DequantizeLinear" && has(node, Trait::quantized); }

std::optional<Encoding> encoding_from(const Model& model, ValueId scale, ValueId zero_point, ElemType type,
                                      const Shape* shape, std::int64_t axis) {
  const Tensor* scales = model.constant(scale);
  auto zeros = zero_point == ValueId::none ? Ints{0} : integers_of(model, zero_point);
  if (zero_point != ValueId::none) type = model[zero_point].type.elem;
  if (const Tensor* bytes = type == ElemType::float8 ? model.constant(zero_point) : nullptr;
      bytes && bytes->bytes().find_first_not_of('\0') == std::string_view::npos)
    zeros = Ints{0};
  const bool holds_codes = type == ElemType::int8 || type == ElemType::uint8 || type == ElemType::int16 ||
                           type == ElemType::uint16 || type == ElemType::int32 || type == ElemType::float8;
  if (!scales || scales->type() != ElemType::float32 || !zeros || zeros->empty() || !holds_codes) return std::nullopt;
  Encoding encoding{type, codes_of(type), to_vector<float>(*scales), static_cast<std::int32_t>(zeros->front())};
  if (!std::ranges::all_of(encoding.scales, [](float each) { return std::isfinite(each) && each > 0; }))
    return std::nullopt;
  if (std::ranges::count(*zeros, zeros->front()) != std::ssize(*zeros))
    encoding.zero_points.assign(zeros->begin(), zeros->end());
  if ((zeros->size() != 1 && zeros->size() != encoding.scales.size()) ||
      (type == ElemType::int32 && *zeros != Ints(zeros->size(), 0)))
    return std::nullopt;
  if (scales->size() == 1) return encoding;
  if (shape && axis < 0) axis += std::ssize(*shape);
  if (!shape || axis < 0 || axis >= std::ssize(*shape) || (*shape)[axis] != scales->size()) return std::nullopt;
  encoding.axis = static_cast<int>(axis);
  return encoding;
}

std::optional<Encoding> converter_encoding(const Model& model, NodeId id) {
  if (id == NodeId::none) return std::nullopt;
  const Node& node = model[id];
  const bool quantizes = is_quantize(node);
  if ((!quantizes && !is_dequantize(node)) || node.get_int("block_size") != 0 || node.input(0) == ValueId::none)
    return std::nullopt;
  const auto declared = static_cast<ElemType>(node.get_int("output_dtype"));
  if (!quantizes && declared != ElemType::undefined && declared != ElemType::float32) return std::nullopt;
  const ElemType type = !quantizes                        ? model[node.input(0)].type.elem
                        : declared == ElemType::undefined ? ElemType::uint8
                                                          : declared;
  const Tensor* constant = model.constant(node.input(0));
  return encoding_from(model, node.input(1), node.input(2), type, constant ? &constant->shape() : nullptr,
                       node.get_int("axis", 1));
}

}  // namespace bitwright
