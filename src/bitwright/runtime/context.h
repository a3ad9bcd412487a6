/// What every job runs with.
#pragma once

#include <functional>

#include "bitwright/core/monitor.h"
#include "bitwright/plan/target.h"
#include "bitwright/runtime/session.h"

namespace bitwright {

class Engine;

struct Context {
  Runtime runtime;
  /// How many batches run at once; 0 for one per core, up to 8, since each needs its own activations.
  int threads = 0;
  std::reference_wrapper<Monitor> listener = silent();
  /// Any thread may request a stop. The job then throws `Cancelled`, even from within a run of the model.
  std::stop_token stop;
  /// If there is one, its workers run the shards of a calibration and the sensitivity trials of a search.
  Engine* engine = nullptr;
  /// Its sessions borrow their weights, as several of one large model are open at once.
  bool borrows_weights = false;

  Monitor& monitor() const { return listener; }
  int workers() const;

  /// A session for the user's model, or a changed copy of it. A refusal throws `Error` naming the model's file.
  Session open(const Model& model, const SessionOptions& options = {}) const;
  Session open(const Loadable& model, SessionOptions options = {}) const;
};

/// Returns the context in which this machine runs the target's models. It simulates hardware that is not here.
Context context_for(const Target& target, const Context& context);

/// Runs one batch of the user's samples. A failure throws `Error` with a remedy.
std::vector<Tensor> run_on_samples(const Session& session, const Feeds& feeds);

}  // namespace bitwright
