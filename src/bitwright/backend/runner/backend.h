/// The back end that hands models to the user's command, which runs them on a device.
#pragma once

#include "bitwright/backend/backend.h"

namespace bitwright {

constexpr std::string_view runner_backend = "runner";

struct Runner {
  std::string command;
  /// Messages call one of our own so. The user's has no name.
  std::string name;
  /// A call may take this many seconds.
  double timeout = 0;
  /// It is given the file that each model's source holds, and no ONNX.
  bool takes_tflite = false;
};

/// A runner that fails throws `Error` and never `Refused`, since a search cannot tell a lost device from a bad model.
std::unique_ptr<Backend> make_runner(const Context& context, Runner runner);

}  // namespace bitwright
