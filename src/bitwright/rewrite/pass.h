/// What a rewrite is, and what it works through.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bitwright/plan/portable.h"
#include "bitwright/plan/target.h"
#include "bitwright/rewrite/change.h"
#include "bitwright/rewrite/shapes.h"
#include "bitwright/runtime/runtime.h"

namespace bitwright {

struct RewriteEvent {
  std::string rule;
  std::string node;
  std::string op;
  /// Why it declined; or, for a change, what the user should hear of it, if anything.
  std::string remark;
};

struct RewriteLog {
  /// In order.
  std::vector<RewriteEvent> changes;
  /// What still declines at the end.
  std::vector<RewriteEvent> declined;
  /// Whether `stop_after` held a change back.
  bool stopped = false;
};

struct RewriteSettings {
  /// Constants may be up to 1/127 off those of a pattern.
  bool approximate = false;
  /// The graph will be quantized, so an exact change is declined where it would make a quantizer's range harder to
  /// cover.
  bool for_quantizing = false;
  std::optional<std::size_t> stop_after;
  int revision = newest_rewrite_revision;
};

/// Passes read the model and its records here, and change both through it, in one step or not at all.
class Rewriter {
 public:
  Rewriter(Model& model, Records& records, const Target& target, const Runtime& runtime,
           const RewriteSettings& settings);

  const Model& model() const { return model_; }
  const Records& records() const { return records_; }
  const Shapes& shapes() const { return shapes_; }
  const Target& target() const { return target_; }
  const Runtime& runtime() const { return runtime_; }
  const RewriteSettings& settings() const { return settings_; }
  /// In running order, as they are now.
  std::vector<NodeId> nodes();

  /// Applies a change, with its new nodes before `anchor`, or logs why not. Returns whether it was applied.
  bool offer(NodeId anchor, const Rewrite& rewrite);
  /// By the last change that was applied.
  const std::vector<NodeId>& added() const { return added_; }
  /// A change of records alone. Nothing can fail in `edit`: check first.
  void edit_records(const std::string& node, const std::string& op, const std::function<void(Records&)>& edit);
  void edit_records(NodeId anchor, const std::function<void(Records&)>& edit);
  void decline(const std::string& node, const std::string& op, std::string reason);
  /// Removes the node, and those before it, if nothing reads them.
  void remove_if_unread(NodeId id);

  /// The rest is the driver's.
  void refresh_shapes() { shapes_.refresh(); }
  void forget_declined() { log_.declined.clear(); }
  void begin_pass(std::string_view name) { rule_ = name; }
  const RewriteLog& log() const { return log_; }
  RewriteLog finish() &&;

 private:
  /// Logs the change, unless there have been enough.
  bool admit(const std::string& node, const std::string& op, const std::string& note = {});

  Model& model_;
  Records& records_;
  const Target& target_;
  const Runtime& runtime_;
  RewriteSettings settings_;
  Shapes shapes_;
  NamePool names_;
  std::optional<std::vector<NodeId>> order_;
  std::vector<NodeId> added_;
  std::string_view rule_;
  RewriteLog log_;
  /// By the pass that asked for it.
  std::map<NodeId, std::string> kept_whole_;
};

struct Pass {
  std::string name;
  std::string description;
  std::function<void(Rewriter&)> run;
  /// "all" runs for every target, "scaled" and "power-of-two" for targets of that group. With none, it must be named.
  std::vector<std::string> groups{"all"};
  /// The passes that it runs before, and after. "*" stands for all that do not ask the same.
  std::vector<std::string> before;
  std::vector<std::string> after;
  /// The passes that undo it.
  std::vector<std::string> excludes;
  /// It leaves the graph alone, and runs once, when that has settled.
  bool records_only = false;
  /// The revision of the rewrites that first had it.
  int revision = 1;
};

/// Looks at one node, and touches nothing.
using Matcher = std::function<Rewrite(const Rewriter&, NodeId)>;

/// The `run` of a pass that offers what `match` makes of each standard node of these types, in running order; of every
/// node, if none is given.
struct AtEach {
  std::vector<std::string> ops;
  Matcher match;

  void operator()(Rewriter& rewriter) const;
  /// One node, and then those that it leaves in its place, for as long as the graph shrinks.
  void visit(Rewriter& rewriter, NodeId id) const;
};

inline AtEach at_each(std::vector<std::string> ops, Matcher match) { return {std::move(ops), std::move(match)}; }

}  // namespace bitwright
