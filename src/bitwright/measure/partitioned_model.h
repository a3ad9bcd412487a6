/// A model in stages, with what flows between them kept for some batches. A trial replaces a few stages, and runs only
/// those whose inputs then differ: here, or on a worker of the context's engine.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/measure/quality.h"
#include "bitwright/runtime/parcel.h"

namespace bitwright {

class PartitionedModel {
 public:
  using Values = std::map<ValueId, Tensor>;

  struct Stage {
    Loadable model;
    /// By the names that `model` has for them.
    std::map<std::string, ValueId> inputs;
    std::vector<ValueId> outputs;
  };

  PartitionedModel(std::vector<Stage> stages, std::vector<ValueId> outputs, Context context);

  /// How many trials should run at once.
  int width() const { return workers_ ? workers_->width() : context_.workers(); }
  /// How many batches are kept.
  std::size_t size() const { return batches_.size(); }

  /// Loads the stages on several threads, rather than each when it is first run.
  void load() const;
  /// Adds what each stage computes to the model's inputs. Calls may overlap.
  void complete(Values& values) const;
  void keep(Values values);
  /// The outputs against those that are kept, for each batch from `first` to before `last`. Calls may overlap.
  std::vector<BatchScore> trial(const std::map<std::size_t, Loadable>& replaced, std::size_t first,
                                std::size_t last) const;

  /// The worker's side.
  static Service serve(const Unpacker& setup, const Context& context);

 private:
  struct Loaded {
    std::mutex mutex;
    std::optional<Session> session;
  };

  const Session& session_of(std::size_t stage) const;
  std::vector<BatchScore> try_here(const std::map<std::size_t, Loadable>& replaced,
                                   std::span<const Values> batches) const;
  std::vector<Tensor> outputs_of(const Values& original, const Values& changed) const;

  std::vector<Stage> stages_;
  std::vector<ValueId> outputs_;
  Context context_;
  mutable std::deque<Loaded> loaded_;
  std::vector<Values> batches_;
  std::optional<WorkerPool> workers_;
  std::vector<Engine::Shared> shared_batches_;
};

}  // namespace bitwright
