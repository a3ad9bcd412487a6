/// What the user asks of a search, checked and filled in. Private to this folder.
#pragma once

#include "bitwright/search/grouped/by_group.h"
#include "bitwright/tune.h"

namespace bitwright {

struct TuneRequest {
  Target target;
  RewriteOptions rewrites;
  Aim aim = Aim::latency;
  /// Whether this machine can time the target's models.
  bool is_timed = false;
  /// As `Space` takes them.
  std::vector<Mapping> slots;
  GroupSettings by_group;

  /// Throws `Error` for options that fit neither each other nor the model.
  TuneRequest(const Model& model, const TuneOptions& options, const Context& context);

  /// The slot whose global precision loses least.
  const Mapping& most_exact() const;
};

/// The file that the options name, if they do. Throws `Error` if it is stale.
Checkpoint open_checkpoint(const Model& model, Dataset& data, const TuneOptions& options, const Context& context);

}  // namespace bitwright
