#include "bindings.h"
#include "bitwright/core/file_formats.h"

namespace bitwright::python {
namespace {

using namespace nb::literals;

nb::object describe(const Dim& dim) {
  if (dim.fixed()) return nb::int_(dim.size);
  return dim.symbol.empty() ? nb::none() : nb::object(to_python(dim.symbol));
}

nb::list describe(const std::vector<Port>& ports) {
  nb::list described;
  for (const Port& port : ports) {
    nb::list shape;
    for (const Dim& dim : port.type.dims.value_or(std::vector<Dim>{})) shape.append(describe(dim));
    const auto type = port.type.elem == ElemType::undefined ? std::nullopt : std::optional(to_string(port.type.elem));
    described.append(nb::make_tuple(to_python(port.name), type, port.type.dims ? nb::object(shape) : nb::none()));
  }
  return described;
}

nb::list describe_nodes(const Model& model) {
  nb::list nodes;
  for (const Origin& origin : model.origins) {
    nb::list paths;
    for (const std::string& path : origin.paths) paths.append(to_python(path));
    nodes.append(nb::make_tuple(to_python(origin.name), to_python(origin.op), paths));
  }
  return nodes;
}

Model parse(const nb::bytes& content, PolledMonitor& monitor) {
  const std::string_view bytes = view_of(content);
  const nb::gil_scoped_release release;
  return parse_model(bytes, monitor);
}

nb::bytes to_bytes(const Model& model) {
  model.source.require_intact();
  return bytes_from([&] { return serialize(model); });
}

void save(const Model& model, const PolledMonitor& monitor, const Path& path, const std::vector<Path>& inputs,
          bool external_data, const std::string& data_file, std::size_t least_external_bytes, bool declare_types,
          const Context* context) {
  model.source.require_intact();
  StagedFiles files;
  files.protect(inputs);
  stage_model(files, model, path, {external_data, data_file, least_external_bytes, declare_types}, context);
  monitor.throw_if_stopped();
  files.commit();
}

}  // namespace

void bind_model(const nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static("parse", parse)
      .def("inputs", [](const Model& model) { return describe(model.inputs()); })
      .def("outputs", [](const Model& model) { return describe(model.outputs()); })
      .def("nodes", describe_nodes)
      .def("require_intact", [](const Model& model) { model.source.require_intact(); })
      .def("files", [](const Model& model) { return model.source.files; })
      .def("check_rules", check_rules, WithoutGil())
      .def_static("is_onnx_name", [](const Path& path) { return model_format_of(path) == FileFormat::onnx; })
      .def("serialize", to_bytes)
      .def("save", save, "monitor"_a, "path"_a, "inputs"_a, "external_data"_a, "data_file"_a = "",
           "least_external_bytes"_a = SaveOptions{}.least_external_bytes, "declare_types"_a = false,
           "context"_a.none() = nb::none(), WithoutGil());
}

}  // namespace bitwright::python
