/// Reading the command line.
#pragma once

#include <variant>

#include "options/settings.h"

namespace bitwright::cli {

struct Arguments : Settings {
  std::string command;
  /// This quantizes the same model on the same samples, by the config that a diagnosis gives as its cure.
  std::string cure_command;
};

/// Returns an exit status instead if help, the version or a usage error has been printed. Throws `Error` for a bad
/// value.
std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv);

}  // namespace bitwright::cli
