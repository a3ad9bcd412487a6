/// How a job talks to its caller while it runs.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace bitwright {

/// Hears notes, warnings and progress, always on the thread that started the job. This base class ignores them.
class Monitor {
 public:
  virtual ~Monitor() = default;

  /// Something was done that the user did not ask for in so many words.
  virtual void note(const std::string& /*message*/) {}
  /// The result may not be what the user wants.
  virtual void warn(const std::string& /*message*/) {}
  /// A total of 0 is not yet known. Throw `Cancelled` from here to stop the job.
  virtual void progress(std::string_view /*stage*/, std::size_t /*done*/, std::size_t /*total*/) {}
  /// What follows is this share of what is left of the job, and takes about this many loops that report progress.
  virtual void phase(double /*share*/, double /*loops*/) {}
  /// Another job will follow the next one, and is this share of both together.
  virtual void reserve(double /*share*/) {}
};

inline Monitor& silent() {
  static Monitor monitor;
  return monitor;
}

}  // namespace bitwright
