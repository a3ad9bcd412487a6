/// Making one list of another, which C++20's ranges cannot do in one expression.
#pragma once

#include <functional>
#include <ranges>
#include <vector>

namespace bitwright {

/// Returns what `make`, a function or a pointer to a member, gives for each item.
template <std::ranges::range Items, class Make>
auto transformed(const Items& items, const Make& make) {
  std::vector<std::remove_cvref_t<std::invoke_result_t<Make, std::ranges::range_reference_t<const Items>>>> list;
  for (const auto& item : items) list.push_back(std::invoke(make, item));
  return list;
}

}  // namespace bitwright
