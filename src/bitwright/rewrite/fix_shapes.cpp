#include "bitwright/rewrite/fix_shapes.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/rewrite/shapes.h"

namespace bitwright {
namespace {

std::vector<std::string> fixable_names(const Model& model) {
  std::vector<std::string> names;
  for (const Port& port : model.inputs()) {
    names.push_back(port.name);
    for (const Dim& dim : port.type.dims.value_or(std::vector<Dim>{})) {
      if (!dim.symbol.empty() && std::ranges::count(names, dim.symbol) == 0) names.push_back(dim.symbol);
    }
  }
  return names;
}

ValueType with_shape(const Port& port, const Shape& shape) {
  const auto takes = [](const Dim& dim, std::int64_t size) { return !dim.fixed() || dim.size == size; };
  if (port.type.elem == ElemType::undefined || (port.type.dims && !std::ranges::equal(*port.type.dims, shape, takes)))
    fail("the input '{}' is {}, so it cannot have the shape {}; give one that it takes", port.name,
         to_string(port.type), to_string(shape));
  const auto dims = transformed(shape, [](std::int64_t size) { return Dim{size}; });
  return {port.type.elem, dims};
}

ValueType with_symbols(ValueType type, const FixedShapes& shapes) {
  for (std::size_t axis = 0; type.dims && axis < type.dims->size(); ++axis) {
    const auto found = shapes.find((*type.dims)[axis].symbol);
    if (found == shapes.end()) continue;
    if (found->second.size() != 1) fail("'{}' is one dimension; give it one size", found->first);
    (*type.dims)[axis] = {found->second[0]};
  }
  return type;
}

}  // namespace

Model fix_shapes(Model model, const FixedShapes& shapes) {
  if (shapes.empty()) return model;
  const std::vector<std::string> names = fixable_names(model);
  for (const auto& [name, shape] : shapes) {
    if (std::ranges::count(names, name) == 0)
      fail("'{}' is neither an input nor a dimension of one; use one of {}", name, quoted_list(names));
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 1; }))
      fail("'{}' has a size under 1; give positive ones", name);
    std::ignore = element_count(shape);
  }
  for (std::size_t i = 0; i < model.inputs().size(); ++i) {
    const Port& port = model.inputs()[i];
    const ValueType type =
        shapes.contains(port.name) ? with_shape(port, shapes.at(port.name)) : with_symbols(port.type, shapes);
    if (type.dims != port.type.dims) model.retype_input(i, type);
  }
  derive_output_shapes(model);
  return model;
}

void derive_output_shapes(Model& model) {
  Shapes derived(model);
  for (std::size_t i = 0; i < model.outputs().size(); ++i) {
    const Port& port = model.outputs()[i];
    ValueType type = port.type;
    for (std::size_t axis = 0; type.dims && axis < type.dims->size(); ++axis) {
      const auto& dims = model[port.value].type.dims;
      if (dims && dims->size() == type.dims->size() && (*dims)[axis].fixed()) (*type.dims)[axis] = (*dims)[axis];
    }
    if (type.dims != port.type.dims) model.retype_output(i, type);
  }
  derived.restore();
}

}  // namespace bitwright
