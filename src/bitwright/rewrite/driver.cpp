#include "bitwright/rewrite/driver.h"

#include <algorithm>
#include <set>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/onnx/infer_node.h"

namespace bitwright {
namespace {

/// Rounds that make the graph smaller than it has been do not count: there can be only so many.
constexpr int most_rounds = 50;
/// Real models settle within these, in which each pass sees the whole graph before the next does.
constexpr int orderly_rounds = 3;

void run_stage(Rewriter& rewriter, std::span<const Pass> passes, bool records_only) {
  for (const Pass& pass : passes) {
    if (pass.records_only != records_only || rewriter.log().stopped) continue;
    rewriter.begin_pass(pass.name);
    pass.run(rewriter);
  }
}

/// A chain whose links take turns between passes would need a round for each. This walks it in one.
void interleave(Rewriter& rewriter, std::span<const Pass> passes) {
  for (const NodeId id : rewriter.nodes()) {
    for (const Pass& pass : passes) {
      const auto* local = pass.run.target<AtEach>();
      if (!local || pass.records_only) continue;
      rewriter.begin_pass(pass.name);
      local->visit(rewriter, id);
    }
  }
}

void settle_graph(Rewriter& rewriter, std::span<const Pass> passes) {
  const auto& changes = rewriter.log().changes;
  std::size_t least_nodes = rewriter.nodes().size();
  const std::size_t most_nodes = 1000 + 16 * least_nodes;
  for (int idle = 0, round = 0; !rewriter.log().stopped; ++round) {
    const std::size_t before = changes.size();
    if (round > 0) rewriter.refresh_shapes();
    if (round >= orderly_rounds) interleave(rewriter, passes);
    rewriter.forget_declined();
    run_stage(rewriter, passes, false);
    if (changes.size() == before) return;
    const std::size_t nodes = rewriter.nodes().size();
    idle += nodes < least_nodes ? 0 : 1;
    least_nodes = std::min(least_nodes, nodes);
    if (idle <= most_rounds && nodes <= most_nodes) continue;
    std::set<std::string> firing;
    for (const RewriteEvent& event : std::span(changes).subspan(before)) firing.insert(event.rule);
    fail("the graph does not settle: after {}, {} still change it; turn one off with --disable",
         counted(round + 1, "round"), quoted_list({firing.begin(), firing.end()}));
  }
}

/// An exporter may declare a wrong rank, which the checker notices only once a rewrite has made a shape constant.
void correct_output_ranks(Model& model) {
  for (std::size_t i = 0; i < model.outputs().size(); ++i) {
    const Port port = model.outputs()[i];
    const NodeId producer = model[port.value].producer;
    if (producer == NodeId::none || !port.type.dims || model[producer].output() != port.value) continue;
    const auto inferred = infer_outputs(model, model[producer], [](ValueId) { return PartialContents{}; });
    const auto dims = inferred ? inferred->at(0).dims : std::nullopt;
    if (!dims || dims->size() == port.type.dims->size()) continue;
    model.retype_output(i, {port.type.elem, dims});
    model.set_type(port.value, {port.type.elem, dims});
    model.set_declaration(port.value, {});
  }
}

}  // namespace

RewriteLog rewrite(Model& model, Plan& plan, std::span<const Pass> passes, const Target& target, const Runtime& runtime,
                   const RewriteSettings& settings) {
  if (passes.empty()) return {};
  const auto has_codes = [](const Quantizer& quantizer) { return quantizer.codes.has_value(); };
  if ((!plan.corrections.empty() || std::ranges::any_of(plan.quantizers, has_codes)) &&
      !std::ranges::all_of(passes, &Pass::records_only))
    fail("the plan was fitted to these very weights and biases, which rewrites would change; rewrite before refining");
  Records records(std::move(plan));
  Rewriter rewriter(model, records, target, runtime, settings);
  settle_graph(rewriter, passes);
  run_stage(rewriter, passes, true);
  RewriteLog log = std::move(rewriter).finish();
  plan = std::move(records).close(model);
  if (!log.changes.empty()) correct_output_ranks(model);
  return log;
}

}  // namespace bitwright
