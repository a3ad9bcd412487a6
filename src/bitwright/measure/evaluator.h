/// Measuring models against the user's float one, on the target's back end.
#pragma once

#include <memory>
#include <mutex>

#include "bitwright/backend/timing.h"
#include "bitwright/measure/activation_cache.h"
#include "bitwright/measure/quality.h"

namespace bitwright {

/// This is a loaded model whose runs give a tensor for each task. One that the model lacks has no type.
class JudgedModel final : public Executable {
 public:
  /// `watched` is `plain` with the stand-ins among its outputs.
  JudgedModel(std::shared_ptr<Executable> plain, std::shared_ptr<Executable> watched,
              std::vector<std::optional<std::size_t>> positions, bool shares_ranges,
              std::shared_ptr<JudgedModel> streaming = nullptr)
      : plain_(std::move(plain)),
        watched_(std::move(watched)),
        positions_(std::move(positions)),
        shares_ranges_(shares_ranges),
        streaming_(std::move(streaming)) {}

  std::vector<Tensor> run(const Feeds& feeds) const override;
  double time(const Feeds& feeds) const override { return plain_->time(feeds); }
  Profile end_profile() const override { return plain_->end_profile(); }
  void announce(std::size_t count, const std::function<Feeds(std::size_t)>& feeds) const override {
    watched_->announce(count, feeds);
  }
  RunReport report() const override { return plain_->report(); }
  /// It finds ranges at run time, each for a whole batch.
  bool shares_ranges() const { return shares_ranges_; }
  /// Returns the same model as it runs if its state is never reset, or null if its runtime keeps none.
  const JudgedModel* streaming() const { return streaming_.get(); }

 private:
  std::shared_ptr<Executable> plain_;
  std::shared_ptr<Executable> watched_;
  std::vector<std::optional<std::size_t>> positions_;
  bool shares_ranges_;
  std::shared_ptr<JudgedModel> streaming_;
};

struct Memory {
  /// A device may not be able to run the float model.
  std::optional<std::uint64_t> float_bytes;
  std::uint64_t bytes = 0;
};

struct EvaluatorOptions {
  /// The same samples will be scored again, so the original's outputs are cached.
  bool repeats = false;
  /// A quantized original is then simulated, so that this CPU's saturation does not spoil its outputs.
  bool is_original_exact = true;
};

/// A failure of the float model throws `Error`, and one of another model alone throws `Refused`.
class Evaluator {
 public:
  /// `original` is the user's model, which must outlive this. Each output is a signal until tasks are inferred.
  Evaluator(const Model& original, const Target& target, const Context& context, const EvaluatorOptions& options = {});

  const Model& original() const { return original_; }
  const Backend& backend() const { return *backend_; }
  const Tasks& tasks() const { return tasks_; }

  /// Returns the samples with the states that the original reaches on them. They last as long as this does.
  Dataset* with_states(Dataset* data, Monitor& monitor);
  /// Returns true if a row's results do not depend on the other rows of its batch.
  bool has_independent_rows(Dataset& data);
  /// Infers them on the `samples`, and checks the labels of each of the datasets that is not null.
  void infer_tasks(const TaskChoices& choices, const Samples& samples, std::initializer_list<Dataset*> labelled);
  void set_tasks(Tasks tasks);

  /// Loads a model that was made of the original. If its ports are codes, it is given the original's floats.
  std::shared_ptr<JudgedModel> load(const Model& result, const LoadOptions& options) const;

  /// A model with state runs through each stream from its start. One that shares ranges is also run in larger batches,
  /// whose figures count if they are clearly worse. One whose runtime keeps its state is also run without resets.
  Quality score(const JudgedModel& candidate, const Samples& samples, std::string_view stage);
  /// This serves to rank models. It runs no larger batches, and only the recent past of a stream.
  Quality score_quickly(const JudgedModel& candidate, const Samples& samples, std::string_view stage);
  /// Scores the original against itself, which shows the metrics that these samples can measure.
  Quality score_original(const Samples& samples);
  /// These two return nothing if the back end cannot tell.
  std::optional<Speed> time(const Executable& candidate, const Samples& samples) const;
  std::optional<Memory> memory(const Model& result, const Samples& samples);

  /// Returns true if speeds can be compared with the original's, on batches like the first of `data`.
  bool can_time(Dataset& data) const;
  /// Returns true if it can time the many models that are screened.
  bool times_screened() const { return backend_->screens_itself() && backend_->machine().is_timed(); }

  /// These return the original, which is loaded when it is first needed. ONNX Runtime on this machine gives its
  /// outputs, and the back end its times.
  const Executable& reference() const;
  const Executable& timed_reference() const;
  /// Frees the original's sessions until they are needed again.
  void unload_original();
  /// It first caches the original's outputs on these samples.
  void unload_original(const Samples& samples);
  /// Returns its tensor for each task, on one batch of a dataset. Calls may overlap.
  std::vector<Tensor> expected(const Dataset* dataset, std::size_t index, const Batch& batch);

 private:
  /// Each batch has the scores of its parts.
  using Scores = std::vector<std::vector<BatchScore>>;

  std::shared_ptr<JudgedModel> judged_original(const Tasks& tasks) const;
  const Executable& judged_reference();
  std::shared_ptr<JudgedModel> load_streaming(const Backend& backend, Model model, bool is_input) const;
  std::vector<BatchScore> score_one(const Samples& samples, const Batch& batch, const std::vector<Tensor>& wanted,
                                    std::span<const Tensor> actual) const;
  Scores score_batches(const JudgedModel& candidate, const Samples& samples, std::size_t warm_up,
                       std::string_view stage);
  /// Returns the figures of the way in which the model is meant to run, with resets or without. If that is not known,
  /// those `from_zeros` count unless the others are clearly worse.
  Quality rescore_streamed(Quality from_zeros, const JudgedModel& candidate, const Samples& samples,
                           std::size_t warm_up, std::string_view stage);
  /// Returns the rows of the largest batch that it ran, or 0 if it found none to join.
  std::int64_t rescore_joined(Scores& scores, const JudgedModel& candidate, const Samples& samples,
                              std::string_view stage);

  const Model& original_;
  Context context_;
  std::unique_ptr<Backend> backend_;
  /// This gives the original's outputs, unless `backend_` does.
  std::unique_ptr<Backend> exact_backend_;
  Tasks tasks_;
  mutable std::mutex loading_;
  mutable std::shared_ptr<Executable> reference_;
  mutable std::shared_ptr<Executable> timed_reference_;
  std::mutex judging_;
  std::shared_ptr<const Executable> judged_reference_;
  bool is_unloaded_ = false;
  ActivationCache outputs_;
  std::map<const Dataset*, std::shared_ptr<Dataset>> streams_;
  std::optional<bool> has_independent_rows_;
  std::optional<std::uint64_t> float_memory_;
};

/// Returns those rows of each tensor, if all that have a type have a row for each sample of the batch.
std::optional<std::vector<Tensor>> rows_of(std::span<const Tensor> tensors, std::int64_t samples, std::int64_t begin,
                                           std::int64_t end);
/// Returns those samples of the batch. An input that has no row for each stays whole.
Batch part_of(Batch batch, std::int64_t begin, std::int64_t end);

}  // namespace bitwright
