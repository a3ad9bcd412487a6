#include "bitwright/search/mixed_precision_greedy/candidates.h"

#include <algorithm>
#include <set>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/operators.h"

namespace bitwright {
namespace {

using WidthsList = std::vector<Widths>;

WidthsList list_named(const Target& target, const std::string& name) {
  const auto found = target.supported_kernels.find(name);
  return found == target.supported_kernels.end() ? WidthsList{} : found->second;
}

WidthsList list_for(const Target& target, const std::string& op) {
  if (!target.backend_names.empty())
    return target.backend_names.contains(op) ? list_named(target, target.backend_names.at(op)) : WidthsList{};
  if (!target.supported_kernels.empty() || !target.operators.contains(op)) return list_named(target, op);
  WidthsList list;
  for (const Precision precision : target.precisions) {
    if (computes_in_integers(precision) ? !target.kernel(op, precision) : !target.float_operators) continue;
    list.push_back(widths_of(precision));
    if (!has(Node{op}, Trait::product)) list.back().weight.reset();
  }
  return list;
}

std::string spelled_list(const WidthsList& list) {
  const auto names = transformed(list, [](const Widths& widths) { return to_string(widths); });
  return quoted_list(names);
}

}  // namespace

std::vector<Widths> supported_candidates(const QuantizerGroup& group, const std::vector<Widths>& wanted,
                                         const Target& target) {
  std::vector<WidthsList> lists;
  std::vector<std::string> ops;
  for (const KernelOp& kernel : group.kernel_ops()) {
    ops.push_back(fmt::format("{} {}", kernel.op, kernel.name));
    if (WidthsList list = list_for(target, kernel.op); !list.empty()) lists.push_back(std::move(list));
  }
  if (lists.empty() && target.supported_kernels.contains("defaults")) lists = {list_named(target, "defaults")};
  const bool has_weights = lists.empty() || std::ranges::any_of(lists, [](const WidthsList& list) {
                             return std::ranges::any_of(list, [](const Widths& own) { return own.weight.has_value(); });
                           });
  std::set<Widths, std::greater<>> supported;
  for (const Widths& widths : wanted) {
    const auto allows = [&](const WidthsList& list) {
      return std::ranges::any_of(list, [&](const Widths& own) { return own.fits(widths); });
    };
    if (std::ranges::all_of(lists, allows)) supported.insert(has_weights ? widths : Widths{widths.activation});
  }
  if (supported.empty()) {
    fail(
        "none of the candidates {} suits all that reads the group {}: {}; add one that {} supports, or give "
        "--all-candidates",
        spelled_list(wanted), to_string(group), quoted_list(ops), target.name);
  }
  return {supported.begin(), supported.end()};
}

std::vector<Widths> baseline_options(const std::vector<std::vector<Widths>>& by_group,
                                     const std::vector<Widths>& wanted) {
  WidthsList options;
  for (const Widths& widths : wanted) {
    const auto has_it = [&](const WidthsList& list) { return std::ranges::count(list, widths) > 0; };
    if (widths.weight && !has_it(options) && std::ranges::any_of(by_group, has_it)) options.push_back(widths);
  }
  if (options.empty())
    fail("no group can take one of {} with its weights; add a candidate such as A8W8", spelled_list(wanted));
  return options;
}

void warn_of_unnamed_ops(const std::vector<PlacedGroup>& groups, const Target& target, Monitor& monitor) {
  std::set<std::string> unnamed;
  for (const PlacedGroup& placed : groups) {
    for (const KernelOp& kernel : placed.group.kernel_ops()) {
      if (!target.backend_names.empty() && !target.backend_names.contains(kernel.op)) unnamed.insert(kernel.op);
    }
  }
  if (unnamed.empty()) return;
  monitor.warn(fmt::format("the backend_names of {} lack {}, so no kernel list applies to them", target.name,
                           quoted_list({unnamed.begin(), unnamed.end()})));
}

}  // namespace bitwright
