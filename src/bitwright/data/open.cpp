#include <re2/re2.h>

#include <algorithm>
#include <cstring>

#include "bitwright/core/error.h"
#include "bitwright/core/platform.h"
#include "bitwright/core/text.h"
#include "bitwright/data/labels.h"
#include "bitwright/data/source.h"
#include "bitwright/data/state_inputs.h"
#include "bitwright/data/text.h"
#include "bitwright/onnx/load.h"

namespace bitwright {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view forms =
    "give .npz or .npy files, test_data_set_N folders, images, WAV or FLAC recordings, or text in a .txt or .jsonl "
    "file";

std::string quoted(const Path& path) { return fmt::format("'{}'", path.string()); }
std::string extension_of(const Path& path) { return lower_case(path.extension().string()); }

bool has_extension(const Path& path, std::string_view extensions) {
  return std::ranges::count(split(extensions, ' '), extension_of(path)) > 0;
}

bool is_array_file(const Path& path) { return has_extension(path, ".npz .npy"); }

bool is_image(const Path& path) { return has_extension(path, ".png .jpg .jpeg .jpe .jfif .webp .bmp .tif .tiff"); }

bool is_recording(const Path& path) { return has_extension(path, ".wav .flac"); }

bool is_test_input(const Path& path) { return RE2::FullMatch(path.filename().string(), R"(input_\d+\.pb)"); }

/// What desktops and archivers leave behind.
bool is_litter(const Path& path) {
  const std::string name = lower_case(path.filename().string());
  return name.starts_with('.') || name == "__macosx" || name == "thumbs.db" || name == "desktop.ini";
}

/// In the order of a person's counting: "9" comes before "10".
std::vector<Path> files_under(const Path& folder) {
  std::vector<Path> files;
  try {
    for (auto entry = fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink);
         entry != end(entry); ++entry) {
      if (is_litter(entry->path())) {
        entry.disable_recursion_pending();
      } else if (!entry->is_directory()) {
        files.push_back(entry->path());
      }
    }
  } catch (const fs::filesystem_error& error) {
    fail("cannot list {}: {}; check its permissions and links", quoted(folder), error.code().message());
  }
  std::ranges::sort(files, counts_before, &Path::native);
  return files;
}

Record array_record(const Path& file) {
  return {quoted(file),
          [file] { return extension_of(file) == ".npz" ? open_npz(file) : std::vector{open_npy(file)}; },
          {},
          {},
          file.parent_path()};
}

/// Tensors go to the inputs by their names if those are the model's, and otherwise by their positions.
Record test_set_record(const Path& folder, const Model& model) {
  return {quoted(folder), [folder, inputs = model.inputs()] {
            std::vector<StoredArray> arrays;
            for (Path file; fs::exists(file = folder / fmt::format("input_{}.pb", arrays.size()));) {
              auto [name, tensor] = load_tensor(file);
              if (std::ranges::find(inputs, name, &Port::name) == inputs.end() && arrays.size() < inputs.size())
                name.clear();
              arrays.push_back(StoredArray::of(name, tensor));
            }
            return arrays;
          }};
}

void add_label(Record& record, std::int64_t label, std::int64_t rows) {
  record.label = label;
  record.open = [open = std::move(record.open), label, rows] {
    std::vector<StoredArray> arrays = open();
    arrays.push_back(StoredArray::of("labels", Tensor::list(Ints(rows, label))));
    return arrays;
  };
}

/// `files` are all images, or all recordings.
std::vector<Record> media_records(const std::vector<Path>& files, const Path& folder, const Model& model,
                                  const DataOptions& options, Monitor& monitor) {
  const bool are_images = is_image(files[0]);
  std::vector<Port> inputs = model.inputs();
  const StateNames states = likely_states(model, options.states);
  std::erase_if(inputs, [&](const Port& input) { return states.contains(input.name); });
  if (inputs.size() != 1) {
    fail("{} holds {}, which feed one input, and the model has {}; give .npz samples", quoted(folder),
         are_images ? "images" : "recordings", inputs.size());
  }
  const Port& input = inputs[0];
  std::vector<Record> records = are_images ? image_records(files, input, options.images, monitor)
                                           : audio_records(files, input, options.sample_rate, monitor);
  const Ints labels = options.images.labels.empty()
                          ? labels_from_folders(files, folder, Classes::of(model), monitor)
                          : load_labels(options.images.labels, files, folder, Classes::of(model), monitor);
  for (std::size_t i = 0; i < labels.size(); ++i)
    add_label(records[i], labels[i], are_images ? 1 : records[i].outline.at(0).shape[0]);
  for (std::size_t i = 0; i < files.size(); ++i) records[i].stream = are_images ? files[i].parent_path() : files[i];
  return records;
}

RecordSet records_in_folder(const Path& folder, const Model& model, const DataOptions& options, Monitor& monitor) {
  const std::vector<Path> all = files_under(folder);
  RecordSet set;
  bool (*is_sample)(const Path&) = nullptr;
  const auto take = [&](bool (*belongs)(const Path&)) {
    std::ranges::copy_if(all, back_inserter(set.files), is_sample = belongs);
    return !set.files.empty();
  };
  if (take(is_test_input)) {
    for (const Path& file : set.files) {
      if (file.filename() == "input_0.pb") set.records.push_back(test_set_record(file.parent_path(), model));
    }
    return set;
  }
  if (take(is_array_file)) {
    std::ranges::transform(set.files, back_inserter(set.records), array_record);
  } else if ((options.sample_rate && take(is_recording)) || take(is_image) || take(is_recording)) {
    set.records = media_records(set.files, folder, model, options, monitor);
    set.are_labels_guessed = options.images.labels.empty();
  }
  std::vector<std::string> strays;
  for (const Path& file : all) {
    if (std::error_code ignored; !is_sample(file) && !fs::equivalent(file, options.images.labels, ignored))
      strays.push_back(file.lexically_relative(folder).string());
  }
  if (set.records.empty() && !strays.empty())
    fail("{} holds no samples, only {}; {}", quoted(folder), quoted_list(strays, 3), forms);
  if (!strays.empty()) {
    monitor.warn(
        fmt::format("{} also holds {}, which are not read as samples", quoted(folder), quoted_list(strays, 3)));
  }
  return set;
}

void warn_of_idle_options(const Path& path, const Path& sample, const DataOptions& options, Monitor& monitor) {
  const char* kind = is_image(sample)       ? "images"
                     : is_recording(sample) ? "recordings"
                     : is_text_file(sample) ? "text"
                                            : "arrays";
  const ImageOptions in_use{.labels = is_recording(sample) ? options.images.labels : Path()};
  if (options.images != in_use && !is_image(sample))
    monitor.warn(fmt::format("{} holds {}, which the options for images do not change", quoted(path), kind));
  if (!options.tokenizer.empty() && !is_text_file(sample))
    monitor.warn(fmt::format("{} holds {}, which --tokenizer does not change", quoted(path), kind));
  if (options.sample_rate && !is_recording(sample))
    monitor.warn(fmt::format("{} holds {}, which --sample-rate does not change", quoted(path), kind));
}

}  // namespace

std::vector<Path> recordings_at(const Path& path) {
  std::error_code ignored;
  std::vector<Path> files = fs::is_directory(path, ignored) ? files_under(path) : std::vector{path};
  std::erase_if(files, std::not_fn(is_recording));
  return files;
}

std::unique_ptr<Dataset> open_dataset(const Path& path, const Model& model, const DataOptions& options,
                                      Monitor& monitor) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) fail("the samples {} do not exist; check the path", quoted(path));
  RecordSet set;
  if (fs::is_directory(path, ignored)) {
    set = records_in_folder(path, model, options, monitor);
  } else if (is_array_file(path)) {
    set = {{array_record(path)}, true, {path}};
  } else if (is_text_file(path)) {
    set = text_records(path, model, options);
  } else {
    fail("{} is neither a folder nor an .npz or .npy file; {}", quoted(path), forms);
  }
  if (!set.files.empty()) warn_of_idle_options(path, set.files[0], options, monitor);
  if (!options.images.labels.empty()) set.files.push_back(options.images.labels);
  // A text needs its tokenizer, and is small.
  if (!is_text_file(path)) set.origin = {fs::absolute(path), options, model.inputs()};
  auto dataset = fit_to_model(std::move(set), model, options, monitor);
  if (dataset->size() == 0) fail("{} holds no samples; {}", quoted(path), forms);
  return dataset;
}

}  // namespace bitwright
