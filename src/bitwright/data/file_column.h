/// Finding the samples' names in a labels file, whatever its separator and its other columns.
#pragma once

#include "bitwright/core/files.h"
#include "bitwright/data/csv.h"

namespace bitwright {

struct FileColumn {
  CsvTable table;
  std::size_t column = 0;
  /// For each file, the rows that name it best. Most files have one.
  std::vector<std::vector<std::size_t>> rows_of;
  /// The rows before the first that names a file: titles, headings, and files that are not there.
  std::span<const CsvRow> top() const;
};

/// Tries each separator and column, and takes those that name the most of `files`. A cell may be the file's path under
/// `root`, or have more or fewer folders before it, and may lack the extension.
FileColumn find_file_column(const std::string& text, const std::vector<Path>& files, const Path& root);

/// In lower case, and with nothing but letters and digits: "Class ID" gives "classid".
std::string heading_word(const std::string& cell);

}  // namespace bitwright
