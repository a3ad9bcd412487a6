#include "bitwright/data/labels.h"

#include <re2/re2.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/data/file_column.h"

namespace bitwright {
namespace {

/// A spreadsheet may write 1 as "1.0", "1,0" or "1E+00".
std::optional<double> number_in(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  double number = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), number);
  return error == std::errc() && end == cell.data() + cell.size() ? std::optional(number) : std::nullopt;
}

bool is_class_index(double number) {
  return number >= 0 && number <= std::numeric_limits<std::int32_t>::max() && number == std::floor(number);
}

/// Chooses the column of classes in a table whose column of files is known, and reads it.
class ClassReader {
 public:
  ClassReader(const FileColumn& files, const Classes& classes) : files_(files), classes_(classes) {
    for (const std::vector<std::size_t>& rows : files.rows_of) rows_.insert(rows.begin(), rows.end());
    for (const std::size_t row : rows_) columns_ = std::max(columns_, files.table[row].cells.size());
  }

  /// By row.
  std::map<std::size_t, std::int64_t> read(Monitor& monitor) const {
    std::vector<std::size_t> columns = columns_by_heading();
    if (columns.empty()) columns = columns_by_content();
    if (auto classes = one_hot_classes(columns)) return *std::move(classes);
    const std::size_t column = the_one_of(columns);
    return is_numeric(column) ? read_indices(column) : read_names(column, monitor);
  }

 private:
  std::vector<std::string> cells_of(std::size_t column) const {
    return transformed(rows_, [&](std::size_t row) { return files_.table[row].cell(column); });
  }

  bool is_numeric(std::size_t column) const {
    const auto is_number = [](const std::string& cell) { return number_in(cell).has_value(); };
    return 2 * std::ranges::count_if(cells_of(column), is_number) >= std::ssize(rows_);
  }

  bool has_heading(std::size_t column, const RE2& heading) const {
    return std::ranges::any_of(
        files_.top(), [&](const CsvRow& row) { return RE2::FullMatch(heading_word(row.cell(column)), heading); });
  }

  std::vector<std::size_t> columns_by_heading() const {
    static const RE2 heading(
        "(true)?(labels?|class|classes|target|category|groundtruth|gt|y)(id|idx|index|number|name|text)?");
    std::vector<std::size_t> columns;
    for (std::size_t column = 0; column < columns_; ++column) {
      if (column != files_.column && has_heading(column, heading)) columns.push_back(column);
    }
    return columns;
  }

  /// The index that pandas writes first, or a row number.
  bool counts_rows(std::size_t column) const {
    static const RE2 heading("unnamed\\d+|index|idx|id|no|nr|row");
    static const RE2 blank("");
    if (has_heading(column, heading)) return true;
    const std::vector<std::string> cells = cells_of(column);
    if (column != 0 || !is_numeric(column) || std::set(cells.begin(), cells.end()).size() < cells.size()) return false;
    const auto offset_of = [&](std::size_t row) {
      return number_in(files_.table[row].cell(0)).value_or(0.5) - static_cast<double>(row);
    };
    return has_heading(column, blank) ||
           std::ranges::all_of(rows_, [&](std::size_t row) { return offset_of(row) == offset_of(*rows_.begin()); });
  }

  bool could_hold_classes(std::size_t column) const {
    const std::vector<std::string> cells = cells_of(column);
    if (!is_numeric(column)) return !std::ranges::all_of(cells, names_a_split) && classes_.indices_of(names_in(column));
    return std::ranges::all_of(cells, [&](const std::string& cell) {
      const double number = number_in(cell).value_or(-1);
      return is_class_index(number) && (!classes_.count || number < static_cast<double>(*classes_.count));
    });
  }

  std::vector<std::size_t> columns_by_content() const {
    std::vector<std::size_t> columns;
    for (std::size_t column = 0; column < columns_; ++column) {
      if (column != files_.column && !std::ranges::all_of(cells_of(column), &std::string::empty))
        columns.push_back(column);
    }
    const auto narrow = [&](const auto& is_ruled_out) {
      if (!std::ranges::all_of(columns, is_ruled_out)) std::erase_if(columns, is_ruled_out);
    };
    narrow([&](std::size_t column) { return counts_rows(column); });
    narrow([&](std::size_t column) { return !could_hold_classes(column); });
    return columns;
  }

  /// Of a table with one column for each class, and a single 1 in each row.
  std::optional<std::map<std::size_t, std::int64_t>> one_hot_classes(const std::vector<std::size_t>& columns) const {
    if (classes_.count != std::ssize(columns)) return std::nullopt;
    std::map<std::size_t, std::int64_t> classes;
    for (const std::size_t row : rows_) {
      std::vector<double> marks;
      for (const std::size_t column : columns) marks.push_back(number_in(files_.table[row].cell(column)).value_or(-1));
      if (std::ranges::count(marks, 1) != 1 || std::ranges::count(marks, 0) + 1 != std::ssize(marks))
        return std::nullopt;
      classes[row] = std::ranges::find(marks, 1) - marks.begin();
    }
    return classes;
  }

  /// Whether each value of one column always goes with one value of the other, as a class's name and index do.
  bool go_together(std::size_t first, std::size_t second) const {
    std::map<std::string, std::string> forward;
    std::map<std::string, std::string> backward;
    return std::ranges::all_of(rows_, [&](std::size_t row) {
      const std::string a = files_.table[row].cell(first);
      const std::string b = files_.table[row].cell(second);
      return forward.emplace(a, b).first->second == b && backward.emplace(b, a).first->second == a &&
             (a == b || !is_numeric_pair(a, b));
    });
  }

  static bool is_numeric_pair(const std::string& a, const std::string& b) { return number_in(a) && number_in(b); }

  std::size_t the_one_of(std::vector<std::size_t> columns) const {
    if (columns.empty()) fail("it names the files, and no classes; add a column of them");
    std::ranges::stable_partition(columns, [&](std::size_t column) { return is_numeric(column); });
    for (const std::size_t other : columns) {
      if (!go_together(columns[0], other))
        fail("both column {} and column {} could hold the classes; give one of them, and no other, the heading 'label'",
             std::min(columns[0], other) + 1, std::max(columns[0], other) + 1);
    }
    return columns[0];
  }

  std::map<std::size_t, std::int64_t> read_indices(std::size_t column) const {
    std::map<std::size_t, std::int64_t> classes;
    for (const std::size_t row : rows_) {
      const CsvRow& cells = files_.table[row];
      const double number = number_in(cells.cell(column)).value_or(-1);
      if (!is_class_index(number))
        fail("line {}: '{}' is not a class index; give a whole number, counting from 0", cells.line,
             cells.cell(column));
      classes[row] = static_cast<std::int64_t>(number);
    }
    return classes;
  }

  /// The rows of files that are not among the samples count too, since they may hold further classes.
  std::set<std::string> names_in(std::size_t column) const {
    std::set<std::string> names;
    for (std::size_t row = 0; row < files_.table.size(); ++row) {
      const CsvRow& cells = files_.table[row];
      const std::string extension = Path(cells.cell(files_.column)).extension();
      const bool names_a_file = row > *rows_.begin() ? !extension.empty() || !has_extensions() : !extension.empty();
      if (rows_.contains(row) || (names_a_file && !cells.cell(column).empty())) names.insert(cells.cell(column));
    }
    return names;
  }

  bool has_extensions() const { return Path(files_.table[*rows_.begin()].cell(files_.column)).has_extension(); }

  std::map<std::size_t, std::int64_t> read_names(std::size_t column, Monitor& monitor) const {
    for (const std::size_t row : rows_) {
      if (files_.table[row].cell(column).empty()) fail("line {} has no class; give it one", files_.table[row].line);
    }
    const std::set<std::string> names = names_in(column);
    const auto indices = classes_.indices_of(names);
    if (!indices)
      fail("its {} class names ({}) cannot be numbered, as the model {}; give class indices, counting from 0",
           names.size(), quoted_list({names.begin(), names.end()}, 4),
           classes_.count ? fmt::format("has {} classes", *classes_.count) : "does not show how many classes it has");
    monitor.note(fmt::format("the class names are numbered: '{}' is {}, and '{}' is {}", *names.begin(),
                             indices->at(*names.begin()), *names.rbegin(), indices->at(*names.rbegin())));
    std::map<std::size_t, std::int64_t> classes;
    for (const std::size_t row : rows_) classes[row] = indices->at(files_.table[row].cell(column));
    return classes;
  }

  const FileColumn& files_;
  const Classes& classes_;
  /// Those that name a sample.
  std::set<std::size_t> rows_;
  std::size_t columns_ = 0;
};

void require_own_rows(const FileColumn& found, const std::vector<std::string>& names, const std::string& text) {
  std::map<std::size_t, std::size_t> owners;
  for (std::size_t file = 0; file < names.size(); ++file) {
    if (found.rows_of[file].empty() && !RE2::FullMatch(text, R"((?s)[^\x00]*)"))
      fail("there is no class for '{}', and this is not UTF-8 text; save it as 'CSV UTF-8'", names[file]);
    if (found.rows_of[file].empty())
      fail("there is no class for '{0}'; add a line such as '{0},CLASS_INDEX'", names[file]);
    if (const auto [owner, is_new] = owners.emplace(found.rows_of[file][0], file); !is_new)
      fail("line {} could name '{}' or '{}'; give each file's path", found.table[owner->first].line,
           names[owner->second], names[file]);
  }
}

}  // namespace

Ints load_labels(const Path& path, const std::vector<Path>& files, const Path& root, const Classes& classes,
                 Monitor& monitor) {
  constexpr std::size_t most_bytes = 256 << 20;
  const Bytes file = map_file(path);
  return within(fmt::format("'{}'", path.string()), [&] {
    if (file.view.size() > most_bytes) fail("it is larger than the limit of {}; check the path", byte_size(most_bytes));
    const std::string text = text_of_file(file.view);
    const FileColumn found = find_file_column(text, files, root);
    const auto names = transformed(files, [&](const Path& each) { return each.lexically_relative(root).string(); });
    require_own_rows(found, names, text);
    const auto by_row = ClassReader(found, classes).read(monitor);
    Ints labels;
    for (const std::vector<std::size_t>& rows : found.rows_of) {
      for (const std::size_t row : rows) {
        if (by_row.at(row) != by_row.at(rows[0]))
          fail("line {} gives '{}' a second class; remove one", found.table[row].line, names[labels.size()]);
      }
      labels.push_back(by_row.at(rows[0]));
    }
    return labels;
  });
}

}  // namespace bitwright
