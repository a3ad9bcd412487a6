/// Refusing bad input. No installed header includes this one, so users need no fmt.
#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>

#include "bitwright/core/exceptions.h"

namespace bitwright {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

/// Runs `work`, and puts `place` (a file, a field) before the message of any Error that it throws.
template <class Work>
auto within(const std::string& place, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

}  // namespace bitwright
