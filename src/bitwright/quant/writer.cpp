#include "bitwright/quant/writer.h"

#include <utility>

#include "bitwright/core/convert.h"

namespace bitwright {

ValueId Cursor::add(std::string op, std::vector<ValueId> inputs, const std::string& name, ElemType type,
                    Attributes attributes, std::string domain) {
  if (!domain.empty()) model_.opsets.emplace(domain, 1);
  const bool appends = before_ == NodeId::none;
  const ValueId output = model_.add_value(appends ? model_[after_].scope : model_[before_].scope, name, {type});
  Node node{std::move(op), std::move(inputs), {output}, std::move(attributes), {}, std::move(domain)};
  if (appends) {
    model_.insert_after_definition(std::exchange(after_, output), std::move(node));
  } else {
    model_.insert_before(before_, std::move(node));
  }
  return output;
}

ValueId Cursor::cast(ValueId value, ElemType type) {
  if (model_[value].type.elem == type) return value;
  return add("Cast", {value}, model_[value].name + "_" + to_string(type), type,
             {{"to", static_cast<std::int64_t>(type)}});
}

Tensor zero_points(const Encoding& encoding) {
  const Shape shape = encoding.axis ? Shape{std::ssize(encoding.scales)} : Shape{};
  return convert({shape, std::vector(encoding.scales.size(), encoding.zero_point)}, encoding.type);
}

ValueId ConstantPool::add(const std::string& name, const Tensor& tensor) {
  const std::size_t hash = std::hash<std::string_view>{}(tensor.bytes());
  for (auto [known, end] = by_hash_.equal_range(hash); known != end; ++known) {
    if (model_[known->second].constant == tensor) return known->second;
  }
  return by_hash_.emplace(hash, model_.add_constant(GraphId::main, name, tensor))->second;
}

}  // namespace bitwright
