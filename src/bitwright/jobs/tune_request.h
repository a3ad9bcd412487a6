/// What the user asks of a search, checked and filled in. This header is private to its folder.
#pragma once

#include "bitwright/search/search.h"
#include "bitwright/tune.h"

namespace bitwright {

struct TuneRequest {
  Target target;
  /// The search plans for this one, which has every candidate's kernels if the options ask for that.
  Target searched_target;
  RewriteOptions rewrites;
  /// This machine can time the target's models.
  bool is_timed = false;
  /// It lacks only its samples.
  SearchObjective objective;
  Strategy strategy;

  /// Throws `Error` for options that fit neither each other nor the model.
  TuneRequest(const Model& model, const TuneOptions& options, const Context& context);
};

/// Throws `Error` if a goal needs labels that the samples lack.
void require_labels(const TuneOptions& options, Dataset* samples);

/// Opens the file that the options name, if they do. Throws `Error` if it is stale.
Checkpoint open_checkpoint(const Model& model, Dataset& data, const TuneOptions& options, const Context& context);

}  // namespace bitwright
