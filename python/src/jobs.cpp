#include "bindings.h"
#include "bitwright/core/convert.h"
#include "bitwright/graph/fingerprint.h"

namespace bitwright::python {
namespace {

using namespace nb::literals;

auto run_optimize(const Model& model, AnySamples* data, const Settings& settings, const Context& context) {
  OptimizeResult result = optimize(model, settings.for_optimize(), repeatable(data, context), context);
  Report whole = Report::of(result);
  return std::tuple{std::move(result.model), std::move(whole),
                    result.verdict ? std::optional(Report::of(*result.verdict)) : std::nullopt};
}

auto run_import(const Model& model, PolledMonitor& monitor) {
  ImportResult result = import_plan(model, monitor);
  return std::tuple{std::move(result.model), std::move(result.plan), std::move(result.encodings)};
}

auto run_quantize(const Model& model, AnySamples* data, AnySamples* eval_data, const Statistics* statistics,
                  const Settings& settings, bool explains, const Context& context) {
  // This comes first, since both may be the same stream.
  CalibrationData given{.eval_data = repeatable(eval_data, context), .statistics = statistics};
  if (data) {
    given.data = explains ? repeatable(data, context) : data->dataset.get();
    given.stream = given.data ? nullptr : &data->stream;
  }
  context.monitor().reserve(explains ? 0.6 : 0);
  QuantizeResult result = quantize(model, given, settings.quantizing, context);
  const auto explained = explains ? explanation_of(model, result, given, settings.quantizing, context) : std::nullopt;
  return std::tuple{parts_of(std::move(result)), explained};
}

Statistics run_calibrate(const Model& model, const AnySamples& data, const Settings& settings, const Context& context) {
  return calibrate(model, data.once(), settings.for_calibrate(), context);
}

PortablePlan run_plan(const Model& model, const Statistics* statistics, const Settings& settings,
                      const Context& context) {
  return plan_model(model, statistics, settings.quantizing, context);
}

Report run_verify(const Model& model, const Model& quantized, AnySamples* data, const Target& target,
                  const Settings& settings, const Context& context) {
  return Report::of(
      verify_model(model, quantized, repeatable(data, context), context, target, settings.quantizing.tasks));
}

void run_observe(const Model& model, const AnySamples& data, nb::handle on_value, nb::handle on_outputs,
                 const Context& context) {
  const auto value_callback = [&](const std::string& name, const Tensor& tensor) -> std::optional<Tensor> {
    const nb::gil_scoped_acquire acquire;
    const nb::object answer = on_value(to_python(name), pack(tensor));
    if (answer.is_none()) return std::nullopt;
    const Tensor replacement = unpack(answer);
    const bool was_widened = tensor.type() == ElemType::bfloat16 && replacement.type() == ElemType::float32;
    return was_widened ? convert(replacement, tensor.type()) : replacement;
  };
  const auto outputs_callback = [&](const std::vector<Tensor>& outputs) {
    const nb::gil_scoped_acquire acquire;
    nb::list named;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (is_numeric(outputs[i].type()) || outputs[i].type() == ElemType::string)
        named.append(nb::make_tuple(to_python(model.outputs()[i].name), pack(outputs[i])));
    }
    on_outputs(named);
  };
  const OutputsCallback after_batch = on_outputs.is_none() ? OutputsCallback() : outputs_callback;
  const nb::gil_scoped_release release;
  observe(model, data.once(), value_callback, context, after_batch);
}

Model run_insert_observers(const Model& model, const std::optional<nb::bytes>& prototype,
                           const std::string& name_attribute, std::int64_t opset, bool as_outputs,
                           PolledMonitor& monitor) {
  ObserverOptions options{.name_attribute = name_attribute, .opset = opset, .as_outputs = as_outputs};
  if (prototype) options.prototype = within("prototype", [&] { return parse_node(view_of(*prototype)); });
  const nb::gil_scoped_release release;
  return with_observers(model, options, monitor);
}

}  // namespace

void bind_jobs(nb::module_& module) {
  module.def("quantize", run_quantize, "model"_a, "data"_a.none(), "eval_data"_a.none(), "statistics"_a.none(),
             "settings"_a, "explains"_a, "context"_a, WithoutGil());
  module.def("demo", [](const Context& context) { return parts_of(demo(context)); }, WithoutGil());
  module.def("calibrate", run_calibrate, WithoutGil());
  module.def(
      "inspect",
      [](const Model& model, const Target& target, const Context& context) {
        return Report::of(inspect(model, target, context));
      },
      WithoutGil());
  module.def("optimize", run_optimize, "model"_a, "data"_a.none(), "settings"_a, "context"_a, WithoutGil());
  module.def("backends", [](const Path& library, const std::vector<Path>& packages, const Path& python) {
    return Report::of(list_backends({.library = library, .packages = packages, .python = python}));
  });
  module.def("rewrites", [](const Settings& settings) {
    return Report::of(list_rewrites(settings.quantizing.target, settings.quantizing.rewrites));
  });
  module.def(
      "check",
      [](const Model& model, const Target& target, const Context& context) {
        return Report::of(check(model, target, context));
      },
      WithoutGil());
  module.def("import_plan", run_import, WithoutGil());
  module.def(
      "fix_shapes",
      [](const Model& model, const std::vector<std::tuple<std::string, Shape>>& shapes) {
        FixedShapes by_name;
        for (const auto& [name, shape] : shapes) by_name[name] = shape;
        return fix_shapes(model, by_name);
      },
      WithoutGil());
  module.def(
      "expand_fake_quant",
      [](Model model) {
        expand_fake_quant(model);
        return as_new_model(std::move(model), "the expanded model");
      },
      WithoutGil());
  module.def("simplify", simplify_model, WithoutGil());
  module.def("plan", run_plan, "model"_a, "statistics"_a.none(), "settings"_a, "context"_a, WithoutGil());
  module.def("lower", lower_model, WithoutGil());
  module.def("verify", run_verify, "model"_a, "quantized"_a, "data"_a.none(), "target"_a, "settings"_a, "context"_a,
             WithoutGil());
  module.def("observe", run_observe, "model"_a, "data"_a, "on_value"_a, "on_outputs"_a.none(), "context"_a);
  module.def("insert_observers", run_insert_observers, "model"_a, "prototype"_a.none(), "name_attribute"_a, "opset"_a,
             "as_outputs"_a, "monitor"_a);
}

}  // namespace bitwright::python
