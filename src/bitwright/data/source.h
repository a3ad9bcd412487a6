/// Named arrays as they are stored, before they are fitted to a model.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "bitwright/data/dataset.h"

namespace bitwright {

struct StoredArray {
  /// Empty for an array that goes to an input by its position.
  std::string name;
  Shape shape;
  /// Rows `begin` to `end` of axis 0. A scalar has one row.
  std::function<Tensor(std::int64_t begin, std::int64_t end)> rows;

  static StoredArray of(std::string name, Tensor tensor);
  Tensor whole() const { return rows(0, shape.empty() ? 1 : shape[0]); }
};

/// The arrays that go into the model together: one file, as a rule.
struct Record {
  /// For messages.
  std::string name;
  std::function<std::vector<StoredArray>()> open;
  /// The shapes of its arrays, with no reading behind them; set where `open` is too dear to call twice.
  std::vector<StoredArray> outline;
  /// A record that has an outline has its label here, if it has one.
  std::optional<std::int64_t> label;
  /// For a model with state, consecutive records that have the same name here are one stream.
  std::string stream;
};

struct RecordSet {
  std::vector<Record> records;
  /// Axis 0 counts samples, and is no batch of the user's choosing.
  bool stacked = false;
  std::vector<Path> files;
  bool are_labels_guessed = false;
  std::optional<DatasetOrigin> origin;
};

/// Matches arrays to inputs, adds a missing batch axis, cuts and joins rows to fit, and converts types.
std::unique_ptr<Dataset> fit_to_model(RecordSet records, const Model& model, const DataOptions& options,
                                      Monitor& monitor);

/// The same for records that come one by one, and are not kept.
BatchStream fit_to_model(std::function<std::optional<Record>()> next_record, const Model& model,
                         const DataOptions& options, Monitor& monitor);

/// Each reads only headers until rows are asked for, and throws `Error` for a damaged file.
StoredArray open_npy(const Path& path);
std::vector<StoredArray> open_npz(const Path& path);

/// Each gives one record per file, laid out for `input`.
std::vector<Record> image_records(const std::vector<Path>& files, const Port& input, const ImageOptions& options,
                                  Monitor& monitor);
std::vector<Record> audio_records(const std::vector<Path>& files, const Port& input, std::optional<int> sample_rate,
                                  Monitor& monitor);

/// Returns the recordings in a folder, or the file itself if it is one.
std::vector<Path> recordings_at(const Path& path);
/// Returns the mean of its channels at that rate, from -1 to 1.
std::vector<float> read_recording(const Path& file, int rate);

}  // namespace bitwright
