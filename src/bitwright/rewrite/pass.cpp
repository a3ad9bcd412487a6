#include "bitwright/rewrite/pass.h"

#include <algorithm>
#include <utility>

#include "bitwright/core/error.h"
#include "bitwright/onnx/check.h"

namespace bitwright {
namespace {

/// Later passes rely on a standard node having the inputs and attributes of its schema.
void require_valid_nodes(const Change& change, const Model& model, NodeId anchor, std::string_view rule) {
  for (const Patch::Addition& addition : change.additions()) {
    if (const auto complaint = signature_complaint(addition.node, model.opset()))
      fail("the rewrite '{}' makes a {} at '{}' that is not valid ({}); turn it off with --disable", rule,
           addition.node.op, model.label(anchor), *complaint);
  }
}

}  // namespace

Rewriter::Rewriter(Model& model, Records& records, const Target& target, const Runtime& runtime,
                   const RewriteSettings& settings)
    : model_(model), records_(records), target_(target), runtime_(runtime), settings_(settings), shapes_(model) {
  for (std::size_t id = 0; id < model.value_count(); ++id) names_.try_take(model[static_cast<ValueId>(id)].name);
}

std::vector<NodeId> Rewriter::nodes() { return order_ ? *order_ : order_.emplace(model_.nodes()); }

bool Rewriter::admit(const std::string& node, const std::string& op, const std::string& note) {
  log_.stopped = settings_.stop_after && log_.changes.size() >= *settings_.stop_after;
  if (!log_.stopped) log_.changes.push_back({std::string(rule_), node, op, note});
  return !log_.stopped;
}

void Rewriter::decline(const std::string& node, const std::string& op, std::string reason) {
  log_.declined.push_back({std::string(rule_), node, op, std::move(reason)});
}

bool Rewriter::offer(NodeId anchor, const Rewrite& rewrite) {
  if (const auto* refusal = std::get_if<Decline>(&rewrite)) {
    for (const NodeId id : refusal->keep_whole) kept_whole_[id] = rule_;
    decline(model_.label(anchor), model_.user_op(anchor), refusal->reason);
  }
  const auto* change = std::get_if<Change>(&rewrite);
  if (!change) return false;
  auto objection = change->objection(model_, records_);
  for (const NodeId id : change->members()) {
    if (kept_whole_.contains(id))
      objection = "it would break a pattern of " + kept_whole_[id] + ", which the runtime fuses";
  }
  if (objection) decline(model_.label(anchor), model_.user_op(anchor), *objection);
  if (objection || !admit(model_.label(anchor), model_.user_op(anchor), change->note)) return false;
  require_valid_nodes(*change, model_, anchor, rule_);
  const bool planned = !records_.kernels.empty();
  if (planned) change->hand_down_records(model_, records_);
  added_ = change->apply(model_, anchor, names_);
  if (planned) change->carry_records(model_, records_, added_);
  for (const NodeId id : added_) {
    if (model_.contains(id)) shapes_.infer(id);
  }
  order_.reset();
  return true;
}

void Rewriter::edit_records(const std::string& node, const std::string& op, const std::function<void(Records&)>& edit) {
  if (admit(node, op)) edit(records_);
}

void Rewriter::edit_records(NodeId anchor, const std::function<void(Records&)>& edit) {
  edit_records(model_.label(anchor), model_.user_op(anchor), edit);
}

void Rewriter::remove_if_unread(NodeId id) {
  if (!model_.contains(id) || !is_dead(model_, id) || !admit(model_.label(id), model_.user_op(id))) return;
  remove_if_dead(model_, id);
  order_.reset();
}

RewriteLog Rewriter::finish() && {
  shapes_.restore();
  return std::move(log_);
}

void AtEach::operator()(Rewriter& rewriter) const {
  for (const NodeId id : rewriter.nodes()) visit(rewriter, id);
}

void AtEach::visit(Rewriter& rewriter, NodeId id) const {
  const Model& model = rewriter.model();
  const auto is_selected = [&](const Node& node) {
    return ops.empty() || std::ranges::any_of(ops, [&](const std::string& op) { return node.is(op); });
  };
  const auto is_gone = [&](NodeId member) { return !model.contains(member); };
  while (is_selected(model[id]) && model.contains(id) && !is_dead(model, id)) {
    const Rewrite rewrite = match(rewriter, id);
    if (!rewriter.offer(id, rewrite)) return;
    const bool shrank =
        rewriter.added().size() == 1 && std::ranges::count_if(std::get<Change>(rewrite).members(), is_gone) > 1;
    if (!shrank) return;
    id = rewriter.added()[0];
  }
}

}  // namespace bitwright
