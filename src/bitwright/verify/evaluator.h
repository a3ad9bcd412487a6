/// Measuring a model against the user's float one, on the real runtime.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/data/dataset.h"
#include "bitwright/runtime/context.h"
#include "bitwright/verify/quality.h"

namespace bitwright {

struct Speed {
  double float_seconds = 0;
  double seconds = 0;

  double speedup() const { return float_seconds / seconds; }
};

/// On one thread, over a few of the samples.
Speed time_against(const Session& reference, const Session& candidate, const Samples& samples, Monitor& monitor);

class Evaluator {
 public:
  /// `model` is the user's, as loaded. Throws `Error` if the runtime refuses it. For `several` candidates, some of its
  /// outputs are kept. If it `is_quantized`, those come from a simulation, so that this CPU's saturation does not spoil
  /// them.
  Evaluator(const Model& model, const Context& context, bool several = false, bool is_quantized = false);

  /// A failure of the float model throws `Error`; one of `candidate` alone is our fault.
  Quality measure(const Session& candidate, const Samples& samples, std::string_view stage);
  Speed time(const Session& candidate, const Samples& samples) const;
  /// Of the user's model.
  const Session& session() const { return session_; }
  /// The float model's outputs, which are kept while they fit a budget.
  std::vector<Tensor> reference(const Dataset* dataset, std::size_t index, const Batch& batch);

 private:
  std::vector<Port> outputs_;
  Context context_;
  Session session_;
  /// For its outputs, as opposed to its speed.
  Session exact_session_;
  std::mutex mutex_;
  std::map<std::pair<const Dataset*, std::size_t>, std::vector<Tensor>> kept_;
  std::size_t most_kept_bytes_;
  std::size_t kept_bytes_ = 0;
  bool warned_of_labels_ = false;
};

}  // namespace bitwright
