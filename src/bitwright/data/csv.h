/// Tables of text, as spreadsheets and pandas save them.
#pragma once

#include <string>
#include <vector>

namespace bitwright {

struct CsvRow {
  /// From 1.
  int line = 0;
  std::vector<std::string> cells;

  /// Empty past the row's end.
  std::string cell(std::size_t column) const { return column < cells.size() ? cells[column] : ""; }
};

using CsvTable = std::vector<CsvRow>;

/// The rows that are not blank, with each cell as `plain_text` gives it. A space stands for any run of white space.
CsvTable parse_csv(const std::string& text, char separator);

/// Text that looks the same is then the same: Unicode's form NFKC, with no invisible characters, no double quotes and
/// no space at either end.
std::string plain_text(const std::string& text);

}  // namespace bitwright
