/// Running a helper program.
#pragma once

#include <functional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "bitwright/core/files.h"

namespace bitwright {

/// Returns the Python that is `named`, or else the one in BITWRIGHT_PYTHON, the build's, or the one on the path.
std::string find_python(const Path& named);

/// Runs `words` without a shell, with all that it prints going to `output`, and returns true if it succeeds. A stop
/// kills it, and throws `Cancelled`.
bool run_program(std::vector<std::string> words, const Path& output, const std::stop_token& stop = {});

/// Runs a user's command in the shell, with these arguments after it, and returns the last line that it prints. Throws
/// `Error` if it fails. All that it started ends with it, also if `while_waiting` throws.
std::string run_shell_command(std::string_view command, std::span<const Path> arguments,
                              const std::function<void()>& while_waiting);

}  // namespace bitwright
