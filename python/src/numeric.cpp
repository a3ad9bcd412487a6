#include <nanobind/stl/map.h>
#include <nanobind/stl/set.h>

#include "bindings.h"

namespace bitwright::python {
namespace {

using namespace nb::literals;
using Callbacks = std::map<std::string, nb::handle>;

/// The handles are borrowed: the package keeps the functions alive until the job ends.
void set_callbacks(Settings& settings, const Callbacks& metrics, const Callbacks& extractors) {
  CompareOptions& options = settings.comparing;
  for (const auto& [name, function] : metrics) {
    options.logging.metrics[name] = [function](const Tensor& reference, const Tensor& other) {
      const nb::gil_scoped_acquire acquire;
      return nb::cast<double>(function(pack(reference), pack(other)));
    };
  }
  for (const auto& [op, function] : extractors) {
    options.extractors[op] = [function](const Node&, const std::vector<std::optional<Tensor>>& inputs) {
      const nb::gil_scoped_acquire acquire;
      nb::list packed;
      for (const auto& input : inputs) packed.append(input ? nb::object(pack(*input)) : nb::none());
      std::vector<Tensor> weights;
      for (const nb::handle each : function(packed)) weights.push_back(unpack(each));
      return weights;
    };
  }
}

template <class Result>
nb::class_<Result> bind_result(const nb::module_& module, const char* name) {
  return nb::class_<Result>(module, name)
      .def("report", Report::of<Result>)
      .def("html", [](const Result& result) { return to_python(to_html(result)); })
      .def("npz", [](const Result& result) { return bytes_from([&] { return npz_of(kept_tensors(result)); }); })
      .def("tensors", [](const Result& result) {
        nb::dict tensors;
        for (const auto& [key, tensor] : kept_tensors(result)) tensors[key.c_str()] = pack(tensor);
        return tensors;
      });
}

std::vector<double> scores_of(const ShadowResult& result, std::size_t layer, std::size_t slot) {
  const auto& candidate = result.layers.at(layer).candidates.at(slot);
  return candidate ? candidate->scores : std::vector<double>{};
}

void bind_multi_mapping(const nb::module_& module) {
  nb::class_<MultiMapping>(module, "MultiMapping")
      .def_static("load", load_multi_mapping)
      .def_static("parse", [](const std::string& text) { return parse_multi_mapping(text); })
      .def_static("from_list", MultiMapping::from_list)
      .def("with_rules",
           [](MultiMapping mapping, const MultiMapping& more) -> MultiMapping { return mapping.set_all(more); })
      .def("slots", [](const MultiMapping& mapping) -> std::vector<Mapping> { return mapping.slots(); })
      .def("text", [](const MultiMapping& mapping) { return to_python(to_string(mapping)); });
}

void bind_shadows(nb::module_& module) {
  bind_result<ShadowResult>(module, "ShadowResult")
      .def("scores", scores_of)
      .def("winners", [](const ShadowResult& result) -> Mapping { return result.winners; });
  nb::class_<Shadows>(module, "Shadows")
      .def("__init__",
           [](Shadows* self, const Model& model, const Settings& settings, const Context& context) {
             const nb::gil_scoped_release release;
             new (self) Shadows(model, settings.for_shadow(), context);
           })
      .def(
          "calibrate",
          [](Shadows& self, const AnySamples& data, const Context& context) { self.calibrate(data.once(), context); },
          WithoutGil())
      .def("use_statistics", [](Shadows& self, const Statistics& statistics) { self.calibrate(statistics); })
      .def(
          "convert", [](Shadows& self, const Context& context) { self.convert(context); }, WithoutGil())
      .def(
          "run", [](Shadows& self, const AnySamples& data, const Context& context) { self.run(data.once(), context); },
          WithoutGil())
      .def("extract", &Shadows::extract);
  module.def(
      "shadow",
      [](const Model& model, AnySamples* data, AnySamples* eval_data, const Statistics* statistics,
         const Settings& settings, const Context& context) {
        return shadow(model, {repeatable(data, context), repeatable(eval_data, context), statistics},
                      settings.for_shadow(), context);
      },
      "model"_a, "data"_a.none(), "eval_data"_a.none(), "statistics"_a.none(), "settings"_a, "context"_a, WithoutGil());
}

}  // namespace

void bind_numeric(nb::module_& module, nb::class_<Settings>& settings) {
  bind_multi_mapping(module);
  bind_shadows(module);
  bind_result<CompareResult>(module, "CompareResult").def("verdict", [](const CompareResult& result) {
    return Report::of(result.verdict);
  });
  settings.def("set_callbacks", set_callbacks)
      .def("keep_tensors", [](Settings& self, bool keep) { self.comparing.logging.keep_tensors = keep; })
      .def("set_unmatchable",
           [](Settings& self, const std::set<std::string>& ops) { self.comparing.matching.unmatchable = ops; });
  module.def(
      "compare",
      [](const Model& a, const Model& b, AnySamples* data, const Settings& settings, const Context& context) {
        CompareOptions options = settings.for_compare();
        options.profile = true;
        return compare(a, b, repeatable(data, context), options, context);
      },
      "a"_a, "b"_a, "data"_a.none(), "settings"_a, "context"_a, WithoutGil());
  module.def("unmatchable", default_unmatchable);
  module.def("error_between", [](nb::handle reference, nb::handle other) {
    const auto error = error_between(unpack(reference), unpack(other));
    return error ? std::optional(std::tuple(error->sqnr_db(), error->normalized_l2(), error->cosine())) : std::nullopt;
  });
}

}  // namespace bitwright::python
