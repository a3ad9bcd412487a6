#include "bitwright/data/csv.h"

#include <boost/token_functions.hpp>
#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>
#include <memory>

#include "bitwright/core/text.h"

namespace bitwright {

std::string plain_text(const std::string& text) {
  constexpr auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_STRIPCC | UTF8PROC_IGNORE);
  utf8proc_uint8_t* mapped = nullptr;
  utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &mapped, options);
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, &std::free);
  std::string plain = mapped ? reinterpret_cast<const char*>(mapped) : text;
  std::erase(plain, '"');
  plain.erase(plain.find_last_not_of(' ') + 1);
  return plain.erase(0, plain.find_first_not_of(' '));
}

CsvTable parse_csv(const std::string& text, char separator) {
  std::string lines = text;
  RE2::GlobalReplace(&lines, RE2("\r\n?", RE2::Latin1), "\n");
  CsvTable table;
  CsvRow row;
  std::string record;
  for (int number = 0; const std::string& line : split(lines, '\n')) {
    if (record.empty()) row = {number + 1};
    ++number;
    record += line;
    // A cell in quotes may go on in the next line.
    if (std::ranges::count(record, '"') % 2 == 1 && number - row.line < 64) {
      record += ' ';
      continue;
    }
    boost::escaped_list_separator<char> next_cell("", separator == ' ' ? " \t" : std::string(1, separator), "\"");
    auto position = record.begin();
    for (std::string cell; next_cell(position, record.end(), cell);) row.cells.push_back(plain_text(cell));
    if (separator == ' ') std::erase(row.cells, "");
    if (!std::ranges::all_of(row.cells, &std::string::empty)) table.push_back(row);
    record.clear();
  }
  return table;
}

}  // namespace bitwright
