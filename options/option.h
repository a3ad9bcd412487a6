/// One row of the table of options. The command line, Python's keywords and the names in messages follow from the rows.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "options/settings.h"

namespace bitwright {

struct Option {
  /// The kind says how a value is typed on the command line, and which Python types stand for it.
  enum class Kind : std::uint8_t {
    flag,
    integer,
    number,
    word,
    path,
    /// A number may have a unit, as in "12MB".
    quantity,
    /// This is a side, or "WIDTHxHEIGHT".
    image_size,
    /// These two have commas between their values.
    numbers,
    words,
    /// These four may be repeated. Bounds are "[OUTPUT=]X", pairs are "[NAME=]WORD", and each word of a list has commas
    /// in it.
    paths,
    bounds,
    pairs,
    lists,
  };
  using Setter = std::function<void(const std::string& word)>;

  /// A name without dashes is a positional argument.
  std::string name;
  std::string placeholder;
  Kind kind = Kind::word;
  /// It is called once for each value, and with an empty word for a flag.
  Setter set;
  std::string help;
  std::string heading;
  /// These are the commands and Python functions that have the option.
  std::vector<std::string> jobs;
  /// Python knows the option by this name. It is empty if only the command line has it.
  std::string keyword;
  /// The Python function has a parameter of its own for it, because it takes objects as well as words.
  bool is_parameter = false;
  bool is_required = false;
  /// An integer must lie between these.
  std::int64_t least = 1;
  std::int64_t most = INT32_MAX;

  bool serves(const std::string& job) const;
  bool is_repeated() const { return kind >= Kind::numbers; }
  /// Throws `Error` for a bad value, under the name that the user knows the option by.
  void apply(const std::string& word, const std::string& spelled) const;

  /// These return the row, so that the table can chain them.
  Option& only(const std::string& names);
  Option& required();
  Option& between(std::int64_t low, std::int64_t high);
  Option& python_keyword(std::string own);
  Option& python_parameter(std::string own = {});
  Option& not_in_python() { return python_keyword({}); }
};

/// Returns the table. Its rows write to `settings`.
std::vector<Option> options_of(Settings& settings);

}  // namespace bitwright
