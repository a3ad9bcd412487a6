#include "bindings.h"

namespace bitwright::python {
namespace {

AnySamples of_path(const Path& path, const Model& model, const Settings& settings, PolledMonitor& monitor) {
  return {open_dataset(path, model, settings.reading, monitor)};
}

AnySamples of_stack(const std::string& name, const nb::list& stack, const Model& model, const Settings& settings,
                    PolledMonitor& monitor) {
  return {dataset_of_stack(unpack_all(stack), model, settings.reading, monitor, name)};
}

AnySamples of_list(const std::string& name, const nb::list& items, const Model& model, const Settings& settings,
                   PolledMonitor& monitor) {
  std::vector<Arrays> unpacked;
  for (const nb::handle item : items) unpacked.push_back(unpack_all(item));
  const nb::gil_scoped_release release;
  return {dataset_of(std::move(unpacked), model, settings.reading, monitor, name)};
}

/// The stream only borrows `next`, so that it can be copied without the GIL.
AnySamples of_feed(const std::string& name, nb::handle next, const Model& model, const Settings& settings,
                   PolledMonitor& monitor) {
  const auto pull = [next]() -> std::optional<Arrays> {
    const nb::gil_scoped_acquire acquire;
    const nb::object item = next();
    return item.is_none() ? std::nullopt : std::optional(unpack_all(item));
  };
  return {nullptr, stream_of(pull, model, settings.reading, monitor, name)};
}

}  // namespace

Dataset* AnySamples::repeatable(Monitor& monitor) {
  if (!dataset) dataset = spool(stream, monitor);
  return dataset.get();
}

void bind_samples(const nb::module_& module) {
  nb::class_<AnySamples>(module, "Samples")
      .def("files",
           [](const AnySamples& samples) { return samples.dataset ? samples.dataset->files() : std::vector<Path>{}; })
      .def_static("of_path", of_path, WithoutGil())
      .def_static("of_stack", of_stack)
      .def_static("of_list", of_list)
      .def_static("of_feed", of_feed, nb::keep_alive<0, 2>(), nb::keep_alive<0, 5>());
}

}  // namespace bitwright::python
