#include "bindings.h"

namespace bitwright::python {
namespace {

using namespace nb::literals;
using Word = const std::optional<std::string>&;

void init_options(DataOptions* self, std::optional<std::int64_t> batch_size, Word resize, Word crop,
                  const std::vector<float>& mean, const std::vector<float>& std, std::optional<float> pixel_range,
                  Word channel_order, Word layout, const std::optional<Path>& labels, std::optional<int> sample_rate) {
  new (self) DataOptions{
      batch_size,
      {.resize = parsed("resize", resize, parse_image_size),
       .crop = parsed("crop", crop, parse_image_size),
       .mean = mean,
       .std = std,
       .pixel_range = pixel_range,
       .channel_order = parsed("channel_order", channel_order, parse_channel_order).value_or(ChannelOrder::rgb),
       .layout = parsed("layout", layout, parse_image_layout),
       .labels = labels.value_or("")},
      sample_rate};
}

AnySamples of_path(const Path& path, const Model& model, const DataOptions& options, PolledMonitor& monitor) {
  return {open_dataset(path, model, options, monitor)};
}

AnySamples of_stack(const std::string& name, const nb::list& stack, const Model& model, const DataOptions& options,
                    PolledMonitor& monitor) {
  return {dataset_of_stack(unpack_all(stack), model, options, monitor, name)};
}

AnySamples of_list(const std::string& name, const nb::list& items, const Model& model, const DataOptions& options,
                   PolledMonitor& monitor) {
  std::vector<Arrays> unpacked;
  for (const nb::handle item : items) unpacked.push_back(unpack_all(item));
  const nb::gil_scoped_release release;
  return {dataset_of(std::move(unpacked), model, options, monitor, name)};
}

/// The stream only borrows `next`, so that it can be copied without the GIL.
AnySamples of_feed(const std::string& name, nb::handle next, const Model& model, const DataOptions& options,
                   PolledMonitor& monitor) {
  const auto pull = [next]() -> std::optional<Arrays> {
    const nb::gil_scoped_acquire acquire;
    const nb::object item = next();
    return item.is_none() ? std::nullopt : std::optional(unpack_all(item));
  };
  return {nullptr, stream_of(pull, model, options, monitor, name)};
}

}  // namespace

Dataset* AnySamples::repeatable(Monitor& monitor) {
  if (!dataset) dataset = spool(stream, monitor);
  return dataset.get();
}

void bind_samples(const nb::module_& module) {
  nb::class_<DataOptions>(module, "DataOptions")
      .def("__init__", init_options, nb::kw_only(), "batch_size"_a.none(), "resize"_a.none(), "crop"_a.none(), "mean"_a,
           "std"_a, "pixel_range"_a.none(), "channel_order"_a.none(), "layout"_a.none(), "labels"_a.none(),
           "sample_rate"_a.none());

  nb::class_<AnySamples>(module, "Samples")
      .def("files",
           [](const AnySamples& samples) { return samples.dataset ? samples.dataset->files() : std::vector<Path>{}; })
      .def_static("of_path", of_path, WithoutGil())
      .def_static("of_stack", of_stack)
      .def_static("of_list", of_list)
      .def_static("of_feed", of_feed, nb::keep_alive<0, 2>(), nb::keep_alive<0, 5>());
}

}  // namespace bitwright::python
