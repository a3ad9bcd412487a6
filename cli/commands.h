/// Each command: arguments in, one library call, files and text out.
#pragma once

#include "arguments.h"
#include "bitwright/core/monitor.h"

namespace bitwright::cli {

struct Outcome {
  /// The text for standard output.
  std::string printed;
  bool met_goal = true;
};

/// Throws `Error` for bad input, and then no file has changed.
Outcome run_command(const Arguments& arguments, Monitor& monitor);

}  // namespace bitwright::cli
