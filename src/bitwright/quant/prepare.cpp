#include "bitwright/quant/prepare.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/onnx/upgrade.h"
#include "bitwright/quant/import.h"
#include "bitwright/rewrite/driver.h"

namespace bitwright {
namespace {

constexpr std::string_view ports_pass = "make-ports-integer";

Prepared run(const Model& model, const std::vector<Pass>& passes, Preparation preparation, const Runtime& runtime) {
  Prepared prepared{.model = model, .preparation = std::move(preparation)};
  prepared.model.source.tflite = {};
  if (prepared.preparation.opset) upgrade_opset(prepared.model, *prepared.preparation.opset);
  if (prepared.preparation.imports) prepared.imported = import_quantization(prepared.model);
  std::vector<Pass> common = passes;
  std::erase_if(common, [](const Pass& pass) { return std::ranges::count(pass.groups, "all") == 0; });
  const auto settle = [&](const std::vector<Pass>& round) {
    const RewriteSettings settings{.approximate = prepared.preparation.approximate,
                                   .for_quantizing = true,
                                   .revision = prepared.preparation.revision};
    std::ranges::move(rewrite(prepared.model, prepared.imported, round, {}, runtime, settings).changes,
                      back_inserter(prepared.changes));
  };
  settle(common);
  if (common.size() < passes.size()) settle(passes);
  apply_factors(prepared.model, prepared.preparation.factors);
  return prepared;
}

}  // namespace

std::optional<std::int64_t> opset_for(const Model& model, const Target& target, const RewriteOptions& options) {
  const auto usual = target.rewrites.opset;
  return options.opset || !usual || model.opset() >= *usual || upgrade_obstacle(model, *usual) ? options.opset : usual;
}

Prepared prepare(const Model& model, const Target& target, const RewriteOptions& options, const Runtime& runtime) {
  std::vector<Pass> passes = enabled_passes(target.rewrites, options);
  std::erase_if(passes, [](const Pass& pass) { return pass.records_only; });
  Preparation preparation{.rewrites = std::vector<std::string>{},
                          .approximate = options.approximate,
                          .opset = opset_for(model, target, options),
                          .revision = options.revision};
  std::ranges::transform(passes, back_inserter(*preparation.rewrites), &Pass::name);
  return run(model, passes, preparation, runtime);
}

Prepared prepare(const Model& model, const Preparation& preparation, const Runtime& runtime) {
  return preparation.rewrites ? run(model, passes_named(*preparation.rewrites), preparation, runtime)
                              : prepare(model, {}, {.revision = preparation.revision}, runtime);
}

RewriteLog adapt(const Model& model, Plan& plan, const Target& target, const RewriteOptions& options,
                 const Runtime& runtime) {
  std::vector<Pass> passes = enabled_passes(target.rewrites, options);
  std::erase_if(passes, [](const Pass& pass) { return !pass.records_only; });
  Model same = model;
  return rewrite(same, plan, passes, target, runtime);
}

RewriteOptions as_observed(RewriteOptions options, const Statistics* statistics) {
  if (statistics) options.revision = statistics->rewrite_revision;
  return options;
}

RewriteOptions with_integer_io(RewriteOptions options, bool wanted) {
  if (wanted) options.enable.emplace_back(ports_pass);
  return options;
}

std::vector<std::string> port_warnings(const RewriteLog& log, const Plan& plan, const Target& target) {
  std::vector<std::string> warnings;
  for (const RewriteEvent& event : log.declined) {
    if (event.rule == ports_pass)
      warnings.push_back(fmt::format("the {} '{}' stays in float, as {}", event.op, event.node, event.remark));
  }
  if (!warnings.empty() && plan.integer_ports.empty() && !log.stopped &&
      std::ranges::count(target.rewrites.enable, ports_pass, &RewriteName::name) == 0)
    fail("no input or output can be made of integers: {}; choose a static precision, or leave out --integer-io",
         warnings[0]);
  return warnings;
}

void tell_of(const std::vector<RewriteEvent>& changes, Monitor& monitor) {
  for (const RewriteEvent& change : changes) {
    if (!change.remark.empty()) monitor.note(fmt::format("'{}': {}", change.node, change.remark));
  }
}

}  // namespace bitwright
