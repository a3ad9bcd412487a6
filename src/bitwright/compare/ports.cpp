#include <algorithm>

#include "bitwright/compare/match.h"
#include "bitwright/core/error.h"
#include "bitwright/core/text.h"

namespace bitwright {
namespace {

std::vector<std::string> names_of(const std::vector<Port>& ports) { return transformed(ports, &Port::name); }

/// An exporter's symbols, and whether it fixed a dimension at all, say nothing of the model.
bool may_agree(const ValueType& a, const ValueType& b) {
  const auto agree = [](const Dim& x, const Dim& y) { return !x.fixed() || !y.fixed() || x.size == y.size; };
  return a.elem == b.elem && (!a.dims || !b.dims || std::ranges::equal(*a.dims, *b.dims, agree));
}

void require_alike(std::string_view kind, const Model& a, const Model& b,
                   const std::vector<Port>& (Model::*of)() const) {
  const std::vector<Port>& first = (a.*of)();
  const std::vector<Port>& second = (b.*of)();
  if (first.size() != second.size()) {
    fail("{} has {} ({}), and {} has {} ({}); give two forms of one model", a.source.name, counted(first.size(), kind),
         quoted_list(names_of(first)), b.source.name, second.size(), quoted_list(names_of(second)));
  }
  const std::vector<std::size_t> order = port_order(first, second);
  for (std::size_t i = 0; i < first.size(); ++i) {
    const Port& other = second[order[i]];
    if (may_agree(first[i].type, other.type)) continue;
    fail("the {} '{}' of {} is {}, and '{}' of {} is {}; give two forms of one model", kind, first[i].name,
         a.source.name, to_string(first[i].type), other.name, b.source.name, to_string(other.type));
  }
}

}  // namespace

Model with_inputs_of(const Model& a, Model b, Monitor& monitor) {
  require_alike("input", a, b, &Model::inputs);
  require_alike("output", a, b, &Model::outputs);
  const std::vector<std::string> names = names_of(a.inputs());
  if (std::ranges::is_permutation(names, names_of(b.inputs()))) return b;
  monitor.note(fmt::format("the inputs {} of {} are taken to be {}, in that order", quoted_list(names_of(b.inputs())),
                           b.source.name, quoted_list(names)));
  for (std::size_t i = 0; i < names.size(); ++i) b.rename_input(i, names[i]);
  return b;
}

}  // namespace bitwright
