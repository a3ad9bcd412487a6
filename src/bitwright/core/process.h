/// Running a helper program.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "bitwright/core/files.h"

namespace bitwright {

/// Runs `words` without a shell, with all that it prints going to `output`, and returns true if it succeeds. A stop
/// kills it, and throws `Cancelled`.
bool run_program(std::vector<std::string> words, const Path& output, const std::stop_token& stop = {});

}  // namespace bitwright
