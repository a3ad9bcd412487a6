/// A model in stages, with the tensors between them cached for some batches. A trial replaces a few stages, and runs
/// only those whose inputs then differ. It runs here, or on a worker of the context's engine.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/measure/activation_cache.h"
#include "bitwright/measure/quality.h"
#include "bitwright/runtime/parcel.h"

namespace bitwright {

class PartitionedModel {
 public:
  using Values = std::map<ValueId, Tensor>;
  /// This is a `TapEditor` that is also told the position of the batch.
  using Editor = std::function<std::optional<Tensor>(std::size_t batch, std::size_t tap, const Tensor&)>;

  struct Stage {
    Loadable model;
    /// The keys are the names that `model` has for them.
    std::map<std::string, ValueId> inputs;
    std::vector<ValueId> outputs;
  };

  PartitionedModel(std::vector<Stage> stages, std::vector<ValueId> outputs, const Tasks& tasks, Context context);

  /// Returns how many trials should run at once.
  int width() const { return workers_ ? workers_->width() : context_.workers(); }
  /// Returns how many batches are kept.
  std::size_t size() const { return size_; }

  /// Loads the stages on several threads, rather than each when it is first run.
  void load() const;
  /// Adds what each stage computes to the model's inputs. Calls may overlap.
  void complete(Values& values) const;
  /// Returns the bytes that the batch takes.
  std::uint64_t keep(const Values& values);
  /// Scores the outputs against those that are kept, on each batch from `first` to before `last`. Calls may overlap.
  std::vector<BatchScore> trial(const std::map<std::size_t, Loadable>& replaced, std::size_t first, std::size_t last,
                                const Editor& editor) const;

  /// A worker answers trials with this.
  static Service serve(const Unpacker& setup, const Context& context);

 private:
  struct Loaded {
    std::mutex mutex;
    std::optional<Session> session;
  };

  const Session& session_of(std::size_t stage) const;
  std::vector<BatchScore> try_here(const std::map<std::size_t, Loadable>& replaced, std::size_t first, std::size_t last,
                                   const std::function<Values(std::size_t)>& batch_at, const Editor& editor) const;
  Values kept(std::size_t batch) const;
  std::vector<Tensor> outputs_of(const Values& original, const Values& changed) const;

  std::vector<Stage> stages_;
  std::vector<ValueId> outputs_;
  Tasks tasks_;
  Context context_;
  mutable std::deque<Loaded> loaded_;
  std::size_t size_ = 0;
  /// The tensors of each cached batch are those of these values.
  std::vector<ValueId> kept_ids_;
  ActivationCache cache_;
  std::optional<WorkerPool> workers_;
  std::vector<Engine::Shared> shared_batches_;
};

}  // namespace bitwright
