/// Samples, as batches that fit a model.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/core/monitor.h"
#include "bitwright/data/image_options.h"
#include "bitwright/graph/model.h"

namespace bitwright {

/// Each key is an input that takes the named output of the sample before.
using StateNames = std::map<std::string, std::string>;

struct Batch {
  /// One tensor for each input of the model, of its type.
  std::map<std::string, Tensor> inputs;
  std::optional<Tensor> labels;
  /// For messages: the file that it came from.
  std::string source;
  std::int64_t samples = 1;
  /// For a model with state, consecutive batches that have the same name here are one stream.
  std::string stream;
  /// The user has named these states, or left their arrays out. A recorded stream lists all.
  StateNames states;
  /// The labels come from the names of folders, which may mean something else.
  bool are_labels_guessed = false;
  /// Calibration runs it only for the state that it leaves in a TFLite LSTM. It does not count in a stream's size.
  bool is_past = false;
};

struct DatasetOrigin;

/// Batches are read when asked for, by one thread at a time, and quickest in rising order.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::size_t size() const = 0;
  /// Throws `Error` naming the file and the input.
  virtual Batch read(std::size_t index) = 0;
  /// What an output must not overwrite.
  virtual std::vector<Path> files() const { return {}; }
  /// Returns null unless another process that sees the same files can open it too.
  virtual const DatasetOrigin* origin() const { return nullptr; }
  /// Returns the labels of a batch, which may be none, if they are known without reading it. Of very many, it may
  /// return the least and the greatest.
  virtual std::optional<Ints> known_labels(std::size_t /*index*/) const { return std::nullopt; }
  /// Returns the batch with which this one's stream starts. Unless the model has state, that is the batch itself.
  virtual std::size_t stream_start(std::size_t index) const { return index; }
};

struct DataOptions {
  /// Rows per batch, for a model that takes any number. If empty, a file in a folder is one batch, and a stacked
  /// file gives one row at a time.
  std::optional<std::int64_t> batch_size;
  ImageOptions images;
  /// The rate at which the model takes sound, in hertz. Recordings are resampled to it.
  std::optional<int> sample_rate;
  /// These override the states that are recognized.
  StateNames states;
  /// Text goes through this `tokenizer.json`, and not the one beside the model.
  Path tokenizer;
  /// This Python has Hugging Face's `tokenizers`. The default is the one in BITWRIGHT_PYTHON.
  Path python;
};

struct DatasetOrigin {
  Path path;
  DataOptions options;
  std::vector<Port> inputs;
};

/// Opens a folder of .npz or .npy files, one such file with its samples stacked, `test_data_set_N` folders, a
/// folder of images or recordings, or a file with a text on each line. Names and shapes are checked here, before any
/// work is done.
std::unique_ptr<Dataset> open_dataset(const Path& path, const Model& model, const DataOptions& options = {},
                                      Monitor& monitor = silent());

/// Batches that can be read once, in order.
struct BatchStream {
  /// Empty at the end.
  std::function<std::optional<Batch>()> next;
  /// 0 if it is not known.
  std::size_t size = 0;
  /// It is set if the batches are all of a dataset's, in order.
  Dataset* whole = nullptr;
};

/// Some of a dataset's batches, by rising index.
struct Samples {
  Dataset* dataset = nullptr;
  std::vector<std::size_t> indices;

  static Samples all_of(Dataset& dataset);
  BatchStream stream() const;
  /// At most that many of these, evenly spaced.
  [[nodiscard]] Samples spread(std::size_t most) const;
  /// The rest, and about that share of them. No period in the data lines up with the choice. The first and the last
  /// batch, where sorted samples have their extremes, stay in the rest.
  [[nodiscard]] std::pair<Samples, Samples> split(double share) const;
};

struct Task {
  std::function<void()> run;
  /// What it counts for in the progress.
  std::size_t size = 1;
};

/// Runs what `next` gives until that is empty, on `threads` threads, while the calling thread asks a little ahead.
/// `total` is 0 if it is not known.
void run_tasks(const std::function<std::optional<Task>()>& next, std::size_t total, int threads, std::string_view stage,
               Monitor& monitor);

/// Calls `work(position, batch)` for each batch, on `threads` threads, while the calling thread reads a little ahead.
/// With one thread the calls are in order. An `Error` from `work` gets the batch's source put before it.
void for_each_batch(const BatchStream& batches, int threads, std::string_view stage, Monitor& monitor,
                    const std::function<void(std::size_t, const Batch&)>& work);

/// Calls `work(index)` for each index below `count`, on `threads` threads.
void for_each_task(std::size_t count, int threads, std::string_view stage, Monitor& monitor,
                   const std::function<void(std::size_t)>& work);

}  // namespace bitwright
