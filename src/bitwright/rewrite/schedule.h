/// Which passes run, and in what order.
#pragma once

#include <string>
#include <vector>

#include "bitwright/rewrite/pass.h"

namespace bitwright {

/// The user's say, which overrides the target's.
struct RewriteOptions {
  /// By name. Disabling "all" leaves only what is enabled here.
  std::vector<std::string> enable;
  std::vector<std::string> disable;
  /// They join the built-in ones, and run if their groups or `enable` say so.
  std::vector<Pass> custom;
  /// Constants may be up to 1/127 off those of a pattern.
  bool approximate = false;
  /// Raises an older model to this opset first, so that newer operators can be made.
  std::optional<std::int64_t> opset;
  /// An older one makes the graph that older statistics were taken on.
  int revision = newest_rewrite_revision;
};

struct ScheduledPass {
  Pass pass;
  bool enabled = false;
};

/// Every pass, in running order. Throws `Error`, naming the place, for an unknown name, an ordering cycle, or two
/// passes that undo each other.
std::vector<ScheduledPass> schedule(const TargetRewrites& target, const RewriteOptions& options = {});

std::vector<Pass> enabled_passes(const TargetRewrites& target, const RewriteOptions& options = {});

/// The built-in passes of these names, in that order. Throws `Error` for an unknown one.
std::vector<Pass> passes_named(const std::vector<std::string>& names);

/// What a model's log says of a run: the group's own name, then each pass that was added to it or, after a "-", left
/// out.
std::string identity_of_run(const TargetRewrites& target, const RewriteOptions& options);

}  // namespace bitwright
