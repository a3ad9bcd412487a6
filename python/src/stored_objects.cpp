#include "bindings.h"
#include "bitwright/core/file_formats.h"
#include "bitwright/core/text.h"

namespace bitwright::python {
namespace {

void bind_rules(const nb::module_& module) {
  nb::class_<Mapping>(module, "Mapping")
      .def_static("load", load_mapping)
      .def_static("parse", [](const std::string& text) { return parse_mapping(text); })
      .def("with_rules", [](Mapping mapping, const Mapping& more) -> Mapping { return mapping.set_all(more); })
      .def("text", [](const Mapping& mapping) { return to_python(to_string(mapping)); });

  nb::class_<Target>(module, "Target")
      .def_static(
          "load", [](const std::optional<Path>& name) { return name ? load_target(name->string()) : load_target(); },
          nb::arg().none())
      .def_static("parse", [](const std::string& text) { return parse_target(text); })
      .def("serialize", [](const Target& target) { return serialize(target); });
}

Statistics merged(Statistics statistics, const Statistics& shard, const std::string& name) {
  within(name, [&] { statistics.merge(shard); });
  return statistics;
}

nb::list idle_tensor_rules(const PortablePlan& portable) {
  nb::list names;
  for (const std::string& name : portable.plan.idle_tensor_rules) names.append(to_python(name));
  return names;
}

FileFormat check_output(const Path& path, const std::string& format, const std::vector<Path>& inputs) {
  constexpr auto names = std::to_array<std::string_view>({"onnx", "json", "yaml", "html", "npz"});
  const auto parsed = static_cast<FileFormat>(position_of(format, names, "format"));
  require_name_for(parsed, path);
  check_outputs({path}, inputs);
  return parsed;
}

void write(const Path& path, const nb::bytes& content, const std::string& format, const std::vector<Path>& inputs) {
  const std::string_view bytes = view_of(content);
  const nb::gil_scoped_release release;
  if (check_output(path, format, inputs) == FileFormat::yaml)
    return write_file(path, config_file_text(std::string(bytes), path));
  write_file(path, bytes);
}

}  // namespace

void bind_stored_objects(nb::module_& module) {
  nb::class_<Encodings>(module, "Encodings")
      .def_static("load", load_encodings, WithoutGil())
      .def_static("parse", [](const nb::bytes& content) { return parse_encodings(view_of(content)); })
      .def("serialize", [](const Encodings& encodings) { return bytes_from([&] { return serialize(encodings); }); });
  bind_rules(module);
  module.def("write_file", write);
  module.def("check_output", [](const Path& path, const std::string& format, const std::vector<Path>& inputs) {
    check_output(path, format, inputs);
  });

  nb::class_<Report>(module, "Report")
      .def_prop_ro("text", [](const Report& report) { return to_python(report.text); })
      .def_ro("json", &Report::json);

  nb::class_<Statistics>(module, "Statistics")
      .def_static("load", load_statistics, WithoutGil())
      .def_static("parse", [](const nb::bytes& content) { return parse_statistics(view_of(content)); })
      .def("merged", merged, WithoutGil())
      .def("serialize", [](const Statistics& statistics) { return bytes_from([&] { return serialize(statistics); }); })
      .def("report", Report::of<Statistics>);

  nb::class_<PortablePlan>(module, "Plan")
      .def_static("load", load_plan, WithoutGil())
      .def_static("parse", [](const nb::bytes& content) { return parse_plan(view_of(content)); })
      .def("idle_tensor_rules", idle_tensor_rules)
      .def("serialize", [](const PortablePlan& plan) { return bytes_from([&] { return serialize(plan); }); })
      .def("text", [](const PortablePlan& plan) { return to_python(to_text(plan)); });
}

}  // namespace bitwright::python
