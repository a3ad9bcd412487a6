/// One call of the runner, with its files.
#pragma once

#include "bitwright/backend/runner/backend.h"
#include "bitwright/core/exceptions.h"

namespace bitwright {

/// The runner exited with an error, as it does for a model that its device cannot run.
class RunnerFailed : public Error {
 public:
  using Error::Error;
};

/// The runner's last line may give these.
struct RunnerFigures {
  std::optional<double> ms;
  std::optional<double> memory_mb;
  std::optional<double> cycles;
  std::optional<std::vector<Fallback>> fallbacks;
};

/// The outputs stay on disk for as long as this lasts.
class RunnerCall {
 public:
  /// Returns the number of the new sample.
  std::size_t add(const Feeds& feeds);
  std::size_t size() const { return size_; }
  RunnerFigures run(const Model& model, const Runner& runner, const Context& context) const;
  /// Throws `Error` for outputs that the model cannot give on those feeds.
  std::vector<Tensor> outputs_of(std::size_t number, const Model& model, const Feeds& feeds) const;

 private:
  TemporaryFolder inputs_;
  TemporaryFolder outputs_;
  std::size_t size_ = 0;
};

}  // namespace bitwright
