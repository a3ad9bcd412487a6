#include "bindings.h"

namespace bitwright::python {
namespace {

/// Returns the result's parts, its folder, and the explanation with its page if one is wanted.
template <class Result>
auto language_parts(const ModelFolder& model, Result result, bool explains, const Context& context) {
  std::optional<std::tuple<CompareResult, std::string>> explained;
  if (explains) {
    const CompareResult explanation = explain(model, result, context);
    explained = {explanation, to_html(result, explanation)};
  }
  ModelFolder folder = result.folder.value_or(model);
  return std::tuple{parts_of(std::move(result)), std::move(folder), std::move(explained)};
}

void save_all(const ModelFolder& folder, const PolledMonitor& monitor, const Path& path,
              const std::vector<Path>& inputs, bool external_data) {
  for (const ModelFolder::File& file : folder.files) file.model.source.require_intact();
  StagedFiles files;
  files.protect(inputs);
  stage_folder(files, folder, path, external_data);
  monitor.throw_if_stopped();
  files.commit();
}

}  // namespace

void bind_language_models(const nb::module_& module, nb::class_<Settings>& settings) {
  settings.def("set_python",
               [](Settings& self, const Path& python) { self.reading.python = self.runtime.python = python; });
  nb::class_<TextData>(module, "TextData")
      .def(
          "__init__",
          [](TextData* self, const std::optional<Path>& data, const std::optional<Path>& eval_data,
             const Settings& given) {
            new (self) TextData{data.value_or(Path()), eval_data.value_or(Path()), given.reading};
          },
          nb::arg("data").none(), nb::arg("eval_data").none(), nb::arg("settings"))
      .def("files", &TextData::files);
  nb::class_<ModelFolder>(module, "Folder")
      .def_static(
          "load", [](const Path& path, PolledMonitor& monitor) { return load_folder(path, monitor); }, WithoutGil())
      .def_ro("is_one_file", &ModelFolder::is_one_file)
      .def("main", [](const ModelFolder& self) { return self.main(); })
      .def("with_main", &ModelFolder::with_main)
      .def("sources", &ModelFolder::sources)
      .def("save", save_all, WithoutGil())
      .def("takes",
           [](const ModelFolder& self, const TextData& text) {
             return is_language_job(self, text.data.empty() ? text.eval_data : text.data);
           })
      .def(
          "quantize",
          [](const ModelFolder& self, const TextData& text, const Settings& given, bool explains,
             const Context& context) {
            return language_parts(self, quantize(self, text, given.quantizing, context), explains, context);
          },
          WithoutGil())
      .def(
          "tune",
          [](const ModelFolder& self, const TextData& text, const Settings& given, bool explains,
             const Context& context) {
            return language_parts(self, tune(self, text, given.for_tune(explains), context), explains, context);
          },
          WithoutGil())
      .def(
          "compare",
          [](const ModelFolder& self, const ModelFolder& other, const TextData& text, const Settings& given,
             const Context& context) { return compare(self, other, text, given.for_compare(), context); },
          WithoutGil());
}

}  // namespace bitwright::python
