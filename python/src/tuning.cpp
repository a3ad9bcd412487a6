#include <nanobind/stl/pair.h>

#include "bindings.h"

namespace bitwright::python {
namespace {

using namespace nb::literals;

/// The function gives a score, or what went wrong. It is borrowed: the package keeps it alive until the job ends.
void set_metric(Settings& settings, const std::string& role, nb::handle function, const std::string& name) {
  const auto score = [function](const Path& model, Monitor&) {
    const nb::gil_scoped_acquire acquire;
    const nb::object answer = function(model);
    if (nb::isinstance<nb::str>(answer)) fail("{}", nb::cast<std::string>(answer));
    return nb::cast<double>(answer);
  };
  TuneOptions& options = settings.tuning;
  (role == "metric"         ? options.metric
   : role == "final_metric" ? options.final_metric
                            : options.sensitivity_metric) = {score, name};
}

auto run_tune(const Model& model, AnySamples& data, AnySamples* eval_data, const Settings& settings, bool explains,
              const Context& context) {
  TuneOptions options = settings.for_tune(explains);
  options.keep_plans = true;
  const CalibrationData given{repeatable(&data, context), repeatable(eval_data, context)};
  context.monitor().reserve(explains ? 0.4 : 0);
  TuneResult result = tune(model, *given.data, given.eval_data, options, context);
  auto explained = explains ? explanation_of(model, result, given, options.recipe, context) : std::nullopt;
  std::vector<PortablePlan> plans;
  for (FrontierPoint& point : result.frontier) plans.push_back(std::move(point.plan).value_or(PortablePlan{}));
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

void bind_tuning(nb::module_& module, nb::class_<Settings>& settings) {
  bind_groups(module);
  settings.def("set_metric", set_metric);
  module.def("tune", run_tune, "model"_a, "data"_a, "eval_data"_a.none(), "settings"_a, "explains"_a, "context"_a,
             WithoutGil());
}

}  // namespace bitwright::python
