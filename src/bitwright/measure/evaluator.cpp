#include "bitwright/measure/evaluator.h"

#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/quant/integer_ports.h"

namespace bitwright {

Evaluator::Evaluator(const Model& original, const Target& target, const Context& context, bool repeat)
    : original_(original),
      context_(context),
      backend_(backend_for(target, context)),
      outputs_(repeat ? 16 << 20 : 0, repeat ? 1 << 30 : 0) {
  if (is_quantized(original) && !backend_->machine().simulated)
    simulation_ = backend_for(target, {context.runtime.simulating(), 0, context.listener, context.stop});
}

const Executable& Evaluator::reference() const {
  const std::scoped_lock lock(loading_);
  if (!reference_) {
    const LoadOptions options{.is_input = true, .from_source = true};
    exact_reference_ = (simulation_ ? simulation_ : backend_)->load(original_, options);
    reference_ = simulation_ ? backend_->load(original_, options) : exact_reference_;
  }
  return *reference_;
}

std::shared_ptr<Executable> Evaluator::load(const Model& result, const LoadOptions& options) const {
  try {
    return backend_->load(with_float_ports(result, original_), options);
  } catch (const Refused&) {
    // This throws `Error` if the user's model is at fault.
    reference();
    throw;
  }
}

std::vector<Tensor> Evaluator::expected(const Dataset* dataset, std::size_t index, const Batch& batch) {
  if (auto kept = outputs_.find({dataset, index})) return *std::move(kept);
  reference();
  std::vector<Tensor> outputs = exact_reference_->run(batch.inputs);
  outputs_.keep({dataset, index}, outputs);
  return outputs;
}

Quality Evaluator::score(const Executable& candidate, const Samples& samples, std::string_view stage) {
  // If it cannot be loaded, no batch is to blame.
  reference();
  std::vector<BatchScore> scores(samples.indices.size());
  const auto score_one = [&](std::size_t position, const Batch& batch) {
    const std::vector<Tensor> wanted = expected(samples.dataset, samples.indices[position], batch);
    try {
      scores[position] = score_batch(wanted, candidate.run(batch.inputs), batch);
    } catch (const Refused& refusal) {
      throw Refused(fmt::format("{}: {}", batch.source, refusal.what()));
    }
  };
  for_each_batch(samples.stream(), context_.workers(), stage, context_.monitor(), score_one);
  Quality quality = quality_of(scores, original_.outputs());
  if (quality.labels_misfit && !warned_of_labels_.exchange(true)) {
    context_.monitor().warn(
        fmt::format("'labels' does not hold one class for each row of '{}', so accuracy is not measured",
                    original_.outputs()[0].name));
  }
  return quality;
}

Speed Evaluator::time(const Executable& candidate, const Samples& samples) const {
  return time_against(reference(), candidate, samples, context_.monitor());
}

}  // namespace bitwright
