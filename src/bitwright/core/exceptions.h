/// What the library throws. Anything else that escapes it is a fault of ours.
#pragma once

#include <stdexcept>

namespace bitwright {

/// Bad input. The message names the file, node or field, and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The caller asked for the job to stop.
class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("cancelled") {}
};

}  // namespace bitwright
