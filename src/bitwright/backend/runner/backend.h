/// The back end that hands models to the user's command, which runs them on a device.
#pragma once

#include "bitwright/backend/backend.h"

namespace bitwright {

constexpr std::string_view runner_backend = "runner";

/// A runner that fails throws `Error` and never `Refused`, since a search cannot tell a lost device from a bad model.
std::unique_ptr<Backend> make_runner(const Context& context);

}  // namespace bitwright
