#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "bitwright/core/text.h"

namespace bitwright::python {
namespace {

using namespace nb::literals;

/// The function gives a score, or what went wrong. It is borrowed: the package keeps it alive until the job ends.
void set_metric(TuneOptions& options, const std::string& role, nb::handle function, const std::string& name) {
  const auto score = [function](const Path& model, Monitor&) {
    const nb::gil_scoped_acquire acquire;
    const nb::object answer = function(model);
    if (nb::isinstance<nb::str>(answer)) fail("{}", nb::cast<std::string>(answer));
    return nb::cast<double>(answer);
  };
  (role == "metric"         ? options.metric
   : role == "final_metric" ? options.final_metric
                            : options.sensitivity_metric) = {score, name};
}

auto run_tune(const Model& model, AnySamples& data, AnySamples* eval_data, const TuneOptions& options, bool explains,
              const Context& context) {
  const CalibrationData evidence{data.repeatable(context.monitor()),
                                 eval_data ? eval_data->repeatable(context.monitor()) : nullptr};
  TuneResult result = tune(model, *evidence.data, evidence.eval_data, options, context);
  std::optional<std::tuple<CompareResult, std::string>> explained;
  if (explains) {
    const CompareResult explanation = explain(model, result, evidence, options.recipe, context);
    explained = {explanation, to_html(result, explanation)};
  }
  std::vector<std::optional<PortablePlan>> plans;
  for (FrontierPoint& point : result.frontier) plans.push_back(std::move(point.plan));
  return std::tuple{parts_of(std::move(result)), std::move(plans), std::move(explained)};
}

void bind_groups(const nb::module_& module) {
  nb::class_<QuantizerGroup>(module, "Group")
      .def("members", &QuantizerGroup::members)
      .def("kernel_ops", [](const QuantizerGroup& group) {
        nb::list ops;
        for (const KernelOp& kernel : group.kernel_ops())
          ops.append(nb::make_tuple(to_python(kernel.name), to_python(kernel.op)));
        return ops;
      });
  nb::class_<PlanGroups>(module, "Groups")
      .def(nb::init<const Model&, const PortablePlan&, Target, const Context&>(), WithoutGil())
      .def("groups", [](const PlanGroups& self) -> std::vector<QuantizerGroup> { return self.groups(); })
      .def("enabled", &PlanGroups::enabled)
      .def("candidate", [](const PlanGroups& self, const QuantizerGroup& group,
                           const PortablePlan& plan) { return to_string(self.candidate(group, plan)); })
      .def("with_candidate",
           [](const PlanGroups& self, const QuantizerGroup& group, PortablePlan plan, const std::string& widths) {
             self.set_candidate(group, plan, parse_widths(widths));
             return plan;
           });
}

}  // namespace

void bind_tuning(nb::module_& module) {
  bind_groups(module);
  nb::class_<TuneOptions>(module, "Tuning")
      .def(nb::init<>())
      .def_rw("recipe", &TuneOptions::recipe)
      .def_rw("mapping", &TuneOptions::mapping)
      .def_rw("candidates", &TuneOptions::candidates)
      .def_rw("min_speedup", &TuneOptions::min_speedup)
      .def_rw("all_candidates", &TuneOptions::all_candidates)
      .def_rw("converts", &TuneOptions::converts)
      .def_rw("count_converts", &TuneOptions::count_converts)
      .def_rw("time_limit", &TuneOptions::time_limit)
      .def_rw("max_trials", &TuneOptions::max_trials)
      .def_rw("checkpoint", &TuneOptions::checkpoint)
      .def_rw("clean_start", &TuneOptions::clean_start)
      .def_rw("points", &TuneOptions::points)
      .def_rw("keep_plans", &TuneOptions::keep_plans)
      .def("set_metric", set_metric)
      .def("add_goal", [](TuneOptions& self, const std::string& kind, double value,
                          const std::string& output) { self.goals.push_back({parse_goal_kind(kind), value, output}); })
      .def("set_max_size",
           [](TuneOptions& self, const std::string& size) {
             self.max_bytes = within("max_size", [&] { return parse_byte_size(size); });
           })
      .def("set_minimize",
           [](TuneOptions& self, const std::string& aim) {
             self.minimize = within("minimize", [&] { return parse_aim(aim); });
           })
      .def("set_search", [](TuneOptions& self, const std::string& name) {
        self.search = within("search", [&] { return parse_search(name); });
      });
  module.def("tune", run_tune, "model"_a, "data"_a, "eval_data"_a.none(), "options"_a, "explains"_a, "context"_a,
             WithoutGil());
}

}  // namespace bitwright::python
