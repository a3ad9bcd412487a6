#include "bindings.h"
#include "options/option.h"

namespace bitwright::python {
namespace {

const char* annotation_of(const Option& option) {
  using enum Option::Kind;
  static const std::map<Option::Kind, const char*> annotations{
      {flag, "bool"},
      {integer, "int | None"},
      {number, "float | None"},
      {word, "str | None"},
      {path, "str | PathLike[str] | None"},
      {quantity, "float | str | None"},
      {image_size, "int | str | tuple[int, int] | None"},
      {numbers, "float | Sequence[float] | None"},
      {words, "str | Iterable[str] | None"},
      {paths, "str | PathLike[str] | Sequence[str | PathLike[str]] | None"},
      {bounds, "float | Mapping[str, float] | None"},
      {pairs, "str | Mapping[str, str] | None"},
      {lists, "Iterable[Iterable[str]] | None"}};
  return annotations.at(option.kind);
}

void bind_table(nb::module_& module) {
  using enum Option::Kind;
  nb::enum_<Option::Kind>(module, "Kind")
      .value("flag", flag)
      .value("integer", integer)
      .value("number", number)
      .value("word", word)
      .value("path", path)
      .value("quantity", quantity)
      .value("image_size", image_size)
      .value("numbers", numbers)
      .value("words", words)
      .value("paths", paths)
      .value("bounds", bounds)
      .value("pairs", pairs)
      .value("lists", lists);
  nb::class_<Option>(module, "Option")
      .def_ro("name", &Option::name)
      .def_ro("keyword", &Option::keyword)
      .def_ro("kind", &Option::kind)
      .def_ro("help", &Option::help)
      .def_ro("jobs", &Option::jobs)
      .def_ro("is_parameter", &Option::is_parameter)
      .def_prop_ro("annotation", annotation_of);
  // These rows only describe the options. Their setters are not bound, so the settings need not outlive them.
  module.def("options", [] {
    Settings unused;
    return options_of(unused);
  });
}

/// A word is bytes, because a path need not be UTF-8.
void set_option(Settings& settings, const std::string& keyword, const nb::bytes& word) {
  const std::vector<Option> table = options_of(settings);
  const auto row = std::ranges::find(table, keyword, &Option::keyword);
  if (row == table.end()) throw std::logic_error("there is no option " + keyword);
  row->apply(std::string(view_of(word)), keyword);
}

}  // namespace

nb::class_<Settings> bind_settings(nb::module_& module) {
  bind_table(module);
  return nb::class_<Settings>(module, "Settings")
      .def(nb::init<>())
      .def("set", set_option)
      .def("set_target", [](Settings& self, const Target& target) { self.quantizing.target = target; })
      .def("set_mapping", [](Settings& self, const Mapping& mapping) { self.quantizing.mapping = mapping; })
      .def("set_multi_mapping", [](Settings& self, const MultiMapping& mapping) { self.tuning.mapping = mapping; })
      .def("set_encodings", [](Settings& self, const Encodings& encodings) { self.quantizing.encodings = encodings; })
      .def("set_step", [](Settings& self, const std::string& step, bool on) {
        self.quantizing.steps[within("steps", [&] { return parse_step(step); })] = on;
      });
}

}  // namespace bitwright::python
