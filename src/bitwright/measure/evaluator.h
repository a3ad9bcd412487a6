/// Measuring models against the user's float one, on the target's back end.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "bitwright/backend/timing.h"
#include "bitwright/measure/activation_cache.h"
#include "bitwright/measure/quality.h"

namespace bitwright {

/// Calls may overlap if the datasets allow that. A failure of the float model throws `Error`, and one of another
/// model alone throws `Refused`.
class Evaluator {
 public:
  /// `original` is the user's model, which must outlive this. If samples `repeat`, its outputs are cached.
  Evaluator(const Model& original, const Target& target, const Context& context, bool repeat = false);

  const Model& original() const { return original_; }
  const Backend& backend() const { return *backend_; }
  /// Loads a model that was made of the original. If its ports are codes, it is given the original's floats.
  std::shared_ptr<Executable> load(const Model& result, const LoadOptions& options) const;

  Quality score(const Executable& candidate, const Samples& samples, std::string_view stage);
  Speed time(const Executable& candidate, const Samples& samples) const;

  /// Returns the original, which is loaded when it is first needed.
  const Executable& reference() const;
  /// Returns its outputs on one batch of a dataset.
  std::vector<Tensor> expected(const Dataset* dataset, std::size_t index, const Batch& batch);

 private:
  const Model& original_;
  Context context_;
  std::unique_ptr<Backend> backend_;
  /// If the original is quantized, its outputs are simulated, so that this CPU's saturation does not spoil them.
  std::unique_ptr<Backend> simulation_;
  mutable std::mutex loading_;
  mutable std::shared_ptr<Executable> reference_;
  mutable std::shared_ptr<Executable> exact_reference_;
  ActivationCache outputs_;
  std::atomic<bool> warned_of_labels_ = false;
};

}  // namespace bitwright
