#include "bitwright/data/file_column.h"

#include <re2/re2.h>

#include <algorithm>

#include "bitwright/core/text.h"

namespace bitwright {
namespace {

/// A path's parts, the last one first.
using PathParts = std::vector<std::string>;

PathParts parts_of_path(std::string path) {
  std::ranges::replace(path, '\\', '/');
  PathParts parts = split(path, '/');
  std::erase_if(parts, [](const std::string& part) { return part.empty() || part == "."; });
  std::ranges::reverse(parts);
  return parts;
}

class FileIndex {
 public:
  FileIndex(const std::vector<Path>& files, const Path& root) {
    for (const Path& file : files) {
      const PathParts& parts =
          paths_.emplace_back(parts_of_path(plain_text(std::filesystem::absolute(file).lexically_normal())));
      depths_.push_back(parts_of_path(file.lexically_relative(root)).size());
      by_name_.emplace(lower_case(parts[0]), paths_.size() - 1);
      by_name_.emplace(lower_case(Path(parts[0]).stem()), paths_.size() - 1);
    }
  }

  /// Also returns how well the column names the files: how many it names, and then how many with their extensions.
  std::pair<std::size_t, std::size_t> match(FileColumn& found) const {
    found.rows_of.assign(paths_.size(), {});
    std::vector<Likeness> best(paths_.size());
    for (std::size_t row = 0; row < found.table.size(); ++row) {
      const PathParts cell = parts_of_path(found.table[row].cell(found.column));
      if (cell.empty()) continue;
      for (auto [entry, end] = by_name_.equal_range(lower_case(cell[0])); entry != end; ++entry) {
        const std::size_t file = entry->second;
        const Likeness likeness = likeness_of(cell, file);
        if (likeness.parts == 0 || likeness < best[file]) continue;
        if (std::exchange(best[file], likeness) < likeness) found.rows_of[file].clear();
        found.rows_of[file].push_back(row);
      }
    }
    const auto is_named = [](const Likeness& likeness) { return likeness.parts > 0; };
    return {std::ranges::count_if(best, is_named), std::ranges::count_if(best, &Likeness::has_extension)};
  }

 private:
  struct Likeness {
    /// How many parts agree, from the end; 0 if the cell names another file.
    std::size_t parts = 0;
    bool has_extension = false;
    bool has_same_case = false;
    bool is_whole_cell = false;

    auto operator<=>(const Likeness&) const = default;
  };

  Likeness likeness_of(const PathParts& cell, std::size_t file) const {
    const PathParts& path = paths_[file];
    const auto same = [](const std::string& a, const std::string& b) { return lower_case(a) == lower_case(b); };
    const std::size_t parts =
        std::mismatch(cell.begin() + 1, cell.end(), path.begin() + 1, path.end(), same).first - cell.begin();
    if (parts < std::min(cell.size(), depths_[file])) return {};
    return {parts, cell[0].size() == path[0].size(), path[0].starts_with(cell[0]), parts == cell.size()};
  }

  std::vector<PathParts> paths_;
  /// How many of a path's parts lie under the root.
  std::vector<std::size_t> depths_;
  /// By the file's name in lower case, with and without its extension.
  std::unordered_multimap<std::string, std::size_t> by_name_;
};

/// Lines of a name and a class, where the name holds the separator and no quotes protect it.
CsvTable split_at_last_separator(const std::string& text) {
  static const RE2 name_and_class(R"((.*?)[,;\s]+([^,;\s]+)[,;\s]*)", RE2::Latin1);
  CsvTable table = parse_csv(text, '\n');
  for (CsvRow& row : table) {
    if (std::string name, label; RE2::FullMatch(row.cells[0], name_and_class, &name, &label)) row.cells = {name, label};
  }
  return table;
}

bool has_file_heading(const FileColumn& found) {
  static const RE2 heading("(file|image|img|audio|sample)?(name|path|id|file)?");
  return std::ranges::any_of(found.top(), [&](const CsvRow& row) {
    const std::string word = heading_word(row.cell(found.column));
    return !word.empty() && RE2::FullMatch(word, heading);
  });
}

}  // namespace

std::string heading_word(const std::string& cell) {
  std::string word = lower_case(cell);
  std::erase_if(word, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return word;
}

std::span<const CsvRow> FileColumn::top() const {
  std::size_t first = table.size();
  for (const std::vector<std::size_t>& rows : rows_of) first = rows.empty() ? first : std::min(first, rows[0]);
  return std::span(table).first(first);
}

FileColumn find_file_column(const std::string& text, const std::vector<Path>& files, const Path& root) {
  constexpr std::size_t most_columns = 64;
  const FileIndex index(files, root);
  FileColumn best{.rows_of = std::vector<std::vector<std::size_t>>(files.size())};
  std::tuple<std::pair<std::size_t, std::size_t>, bool> best_score{};
  for (const char separator : {',', ';', '\t', '|', ' ', '\n'}) {
    FileColumn found{separator == '\n' ? split_at_last_separator(text) : parse_csv(text, separator)};
    std::size_t columns = 0;
    for (const CsvRow& row : found.table) columns = std::max(columns, row.cells.size());
    for (; columns > 1 && found.column < std::min(columns, most_columns); ++found.column) {
      const auto named = index.match(found);
      const std::tuple score{named, has_file_heading(found)};
      if (named.first == 0 || score <= best_score) continue;
      best_score = score;
      best = found;
    }
    if (std::get<0>(best_score).second == files.size()) break;
  }
  return best;
}

}  // namespace bitwright
