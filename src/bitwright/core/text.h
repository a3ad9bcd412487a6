/// Wording shared by messages and reports.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bitwright/core/lists.h"

namespace bitwright {

/// "1 sample", "2 samples".
std::string counted(std::uint64_t count, std::string_view noun);

/// "'a', 'b' and 3 more"; "none" for an empty list.
std::string quoted_list(const std::vector<std::string>& names, std::size_t most = 8);

/// Up to `most` distinct candidates, those most like `word` first.
std::vector<std::string> nearest(std::string_view word, std::vector<std::string> candidates, std::size_t most = 5);

/// "312 kB", "46.7 MB".
std::string byte_size(std::uint64_t bytes);

/// The UTF-8 of a file that a user has saved: as UTF-8, with or without a byte-order mark, or as UTF-16 with one.
std::string text_of_file(std::string_view bytes);

std::string lower_case(std::string text);

/// Where `name` is among `names`, in any case and with '_' for '-'. Throws `Error` listing them, as a `kind` of thing.
std::size_t position_of(std::string_view name, std::span<const std::string_view> names, std::string_view kind);

/// Returns the `name` of each row of a table.
auto names_in(const auto& table) {
  return transformed(table, [](const auto& row) { return row.name; });
}

/// The parts of `text` between separators, empty ones included.
std::vector<std::string> split(std::string_view text, char separator);

/// `text` with its control characters escaped, so that a name in a model cannot steer a terminal or break a table.
std::string printable(std::string_view text);

}  // namespace bitwright
