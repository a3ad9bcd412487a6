#include "bitwright/graph/einsum.h"

#include <algorithm>
#include <set>

#include "bitwright/core/text.h"

namespace bitwright {

std::optional<Equation> Equation::of(const Node& node) {
  if (!node.is("Einsum")) return std::nullopt;
  std::string text = node.get("equation", std::string());
  std::erase(text, ' ');
  const auto repeats = std::ranges::unique(text, [](char a, char b) { return a == '.' && b == '.'; });
  text.erase(repeats.begin(), repeats.end());
  const std::size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow);
  Equation equation{split(left, ','), arrow == std::string::npos ? "" : text.substr(arrow + 2)};
  if (equation.operands.size() != node.inputs.size()) return std::nullopt;
  if (arrow != std::string::npos) return equation;
  for (const char label : std::set(left.begin(), left.end())) {
    if (label == '.' || (label != ',' && std::ranges::count(left, label) == 1)) equation.result += label;
  }
  return equation;
}

}  // namespace bitwright
