#include "bitwright/data/memory.h"

#include "bitwright/core/error.h"
#include "bitwright/data/source.h"

namespace bitwright {
namespace {

Record record_of(Arrays arrays, std::string name) {
  return {std::move(name), [arrays = std::move(arrays)] {
            return transformed(arrays, [](const auto& entry) { return StoredArray::of(entry.first, entry.second); });
          }};
}

std::string item_name(std::size_t index, const std::string& name) {
  return fmt::format("sample {} of {}", index, name);
}

void warn_of_file_options(const DataOptions& options, Monitor& monitor, const std::string& name) {
  if (options.images != ImageOptions{})
    monitor.warn(fmt::format("the options for images do not change the arrays of {}", name));
  if (options.sample_rate) monitor.warn(fmt::format("--sample-rate does not change the arrays of {}", name));
}

std::unique_ptr<Dataset> fit_all(RecordSet records, const Model& model, const DataOptions& options, Monitor& monitor,
                                 const std::string& name) {
  warn_of_file_options(options, monitor, name);
  auto dataset = fit_to_model(std::move(records), model, options, monitor);
  if (dataset->size() == 0) fail("there are no samples in {}; give at least one", name);
  return dataset;
}

}  // namespace

std::unique_ptr<Dataset> dataset_of(std::vector<Arrays> items, const Model& model, const DataOptions& options,
                                    Monitor& monitor, const std::string& name) {
  RecordSet set;
  for (Arrays& item : items) set.records.push_back(record_of(std::move(item), item_name(set.records.size(), name)));
  return fit_all(std::move(set), model, options, monitor, name);
}

std::unique_ptr<Dataset> dataset_of_stack(Arrays stack, const Model& model, const DataOptions& options,
                                          Monitor& monitor, const std::string& name) {
  return fit_all({{record_of(std::move(stack), name)}, true}, model, options, monitor, name);
}

BatchStream stream_of(std::function<std::optional<Arrays>()> next, const Model& model, const DataOptions& options,
                      Monitor& monitor, const std::string& name) {
  warn_of_file_options(options, monitor, name);
  auto next_record = [next = std::move(next), name, index = std::size_t{0}]() mutable -> std::optional<Record> {
    std::optional<Arrays> item = next();
    if (!item) return std::nullopt;
    return record_of(*std::move(item), item_name(index++, name));
  };
  return {[fitted = fit_to_model(std::move(next_record), model, options, monitor), name, started = false]() mutable {
    std::optional<Batch> batch = fitted.next();
    if (!std::exchange(started, true) && !batch)
      fail("there are no samples in {}; a generator or reader that has been used must be made anew", name);
    return batch;
  }};
}

}  // namespace bitwright
