#include "bitwright/measure/split.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/data/memory.h"
#include "bitwright/data/rows.h"
#include "bitwright/measure/streams.h"
#include "bitwright/onnx/kept_state.h"

namespace bitwright {
namespace {

/// With fewer, calibration needs them all.
constexpr std::size_t least_batches_to_split = 4;

enum class Part : std::uint8_t { fitting, validation, test, unused };

/// It cuts one dataset into the three parts.
class Splitter {
 public:
  Splitter(Dataset& data, const SplitOptions& options, Evaluator& evaluator, Monitor& monitor)
      : data_(&data), inputs_(evaluator.original()), keeps_batches_(options.keeps_batches) {
    for (std::size_t index = 0; index < data.size(); ++index) {
      monitor.progress("splitting samples", index, data.size());
      add_rows(index, evaluator);
    }
    // Many small rows are joined again, in a way that depends on the rows alone.
    constexpr std::size_t usual_batches = 256;
    most_joined_ = rows_.size() / usual_batches;
    if (most_joined_ > 1 && !evaluator.has_independent_rows(data)) most_joined_ = 1;
    find_units(!evaluator.tasks().states.empty() || needs_kept_state(evaluator.original()));
  }

  std::size_t units() const { return units_.size(); }
  bool has_stretches() const { return has_stretches_; }

  /// A verdict needs a few samples, so a small set gives more than its fifth.
  double test_share() const {
    const auto count = static_cast<double>(samples_);
    return samples_ < 3 * least_samples_to_tell ? 0.2
                                                : std::clamp((least_samples_to_tell + 0.6) / (count - 2), 0.2, 0.4);
  }

  /// Moves that share of the units that are still to fit into another part.
  void take(Part part, double share) {
    Samples left;
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      if (rows_[units_[unit][0]].part == Part::fitting) left.indices.push_back(unit);
    }
    for (const std::size_t unit : left.split(share).second.indices) {
      // A copy of a held-out sample must not calibrate, and would tell nothing new.
      for (const std::size_t row : units_[unit]) rows_[row].part = rows_[row].is_copy ? Part::unused : part;
    }
  }

  /// Call this once, after the last `take`.
  void regroup(std::vector<std::shared_ptr<Dataset>>& owned) {
    constexpr std::size_t most_joined_bytes = 64 << 10;
    std::vector<std::vector<RegroupedRows::Row>> batches;
    std::map<std::pair<Part, std::uint64_t>, std::size_t> open;
    for (const Row& row : rows_) {
      const auto [last, is_new] = open.try_emplace({row.part, row.likeness}, batches.size());
      const std::size_t room = row.place.position ? std::min(most_joined_, most_joined_bytes / row.bytes) : 1;
      if (is_new || batches[last->second].size() >= room) {
        last->second = batches.size();
        batches.emplace_back();
        parts_.push_back(row.part);
      }
      batches[last->second].push_back(row.place);
    }
    if (batches.size() == rows_.size() && rows_.size() == data_->size()) return;
    data_ = owned.emplace_back(std::make_shared<RegroupedRows>(*data_, inputs_, std::move(batches))).get();
  }

  Samples samples_of(std::initializer_list<Part> wanted) const {
    Samples samples{data_};
    for (std::size_t index = 0; index < parts_.size(); ++index) {
      if (std::ranges::count(wanted, parts_[index]) > 0) samples.indices.push_back(index);
    }
    return samples.indices.empty() ? Samples{} : samples;
  }

 private:
  struct Row {
    RegroupedRows::Row place;
    std::uint64_t likeness = 0;
    std::size_t bytes = 1;
    std::optional<std::uint64_t> hash;
    bool is_copy = false;
    Part part = Part::fitting;
  };

  void add_rows(std::size_t index, Evaluator& evaluator) {
    if (auto labels = data_->known_labels(index)) {
      rows_.push_back({{index, {}, *std::move(labels)}});
      ++samples_;
      return;
    }
    const Batch batch = data_->read(index);
    const Ints labels = to_vector<std::int64_t>(batch.labels.value_or(Tensor::list(Ints{})));
    const std::vector<std::uint64_t> hashes = sample_hashes(batch, {});
    const std::int64_t count = inputs_.rows_in(batch);
    if (count == 0 || keeps_batches_ || (count > 1 && !evaluator.has_independent_rows(*data_))) {
      rows_.push_back({{index, {}, labels.size() <= most_known_labels ? labels : extremes_of(labels)}});
      rows_.back().hash = std::reduce(hashes.begin(), hashes.end());
      samples_ += batch.samples;
      return;
    }
    // A text's activations are far larger than its tokens.
    std::size_t bytes = 0;
    for (const auto& [name, input] : batch.inputs) bytes += input.bytes().size() * (is_float(input.type()) ? 1 : 256);
    const std::uint64_t likeness = inputs_.likeness_of(batch);
    const std::int64_t per_row = std::ssize(labels) / count;
    for (std::int64_t row = 0; row < count; ++row) {
      const Ints own(labels.begin() + row * per_row, labels.begin() + (row + 1) * per_row);
      rows_.push_back(
          {{index, row, own.size() <= most_known_labels ? own : extremes_of(own)}, likeness, bytes / count + 1});
      if (std::ssize(hashes) == count) rows_.back().hash = hashes[row];
    }
    samples_ += count;
  }

  /// A label for each pixel would take much memory, and only their range is asked for.
  static constexpr std::size_t most_known_labels = 256;
  static Ints extremes_of(Ints labels) {
    std::erase(labels, ignored_label);
    return labels.empty() ? labels : Ints{std::ranges::min(labels), std::ranges::max(labels)};
  }

  /// A unit stays together. It is a whole stream if there are many, a stretch of one if there are few, or else a row
  /// with its copies.
  void find_units(bool follows_streams) {
    constexpr std::size_t enough_streams = 10;
    constexpr std::size_t stretches = 20;
    const auto starts_stream = [&](const Row& row) {
      return !follows_streams || data_->stream_start(row.place.batch) == row.place.batch;
    };
    const auto streams = static_cast<std::size_t>(std::ranges::count_if(rows_, starts_stream));
    has_stretches_ = streams < rows_.size();
    const std::size_t longest = streams >= enough_streams ? rows_.size() : rows_.size() / stretches;
    std::map<std::uint64_t, std::size_t> unit_by_hash;
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      const std::optional<std::uint64_t> hash = streams == rows_.size() ? rows_[row].hash : std::nullopt;
      if (hash && !unit_by_hash.try_emplace(*hash, units_.size()).second) {
        rows_[row].is_copy = true;
        units_[unit_by_hash.at(*hash)].push_back(row);
        continue;
      }
      if (starts_stream(rows_[row]) || units_.back().size() >= longest) units_.emplace_back();
      units_.back().push_back(row);
    }
    if (streams == rows_.size()) samples_ = samples_ * units_.size() / rows_.size();
    // A split takes evenly from all over this order, and so from each class and from each file within it.
    std::ranges::stable_sort(units_, {}, [&](const std::vector<std::size_t>& unit) {
      const Ints& labels = rows_[unit[0]].place.labels;
      return labels.size() == 1 ? labels[0] : 0;
    });
  }

  Dataset* data_;
  RowInputs inputs_;
  bool keeps_batches_;
  std::vector<Row> rows_;
  std::uint64_t samples_ = 0;
  std::size_t most_joined_ = 1;
  bool has_stretches_ = false;
  std::vector<std::vector<std::size_t>> units_;
  /// Each batch has an entry, once they are regrouped.
  std::vector<Part> parts_;
};

/// A few samples may be the same by chance, as silence is.
bool share_samples(Dataset& data, Dataset& eval_data, const StateNames& states, Monitor& monitor) {
  constexpr std::size_t most_batches = 64;
  constexpr std::size_t one_in = 20;
  if (&data == &eval_data) return true;
  std::set<std::uint64_t> unseen;
  for (const std::size_t index : Samples::all_of(eval_data).spread(most_batches).indices)
    std::ranges::copy(sample_hashes(eval_data.read(index), states), std::inserter(unseen, unseen.end()));
  const std::size_t count = unseen.size();
  for (std::size_t index = 0; index < data.size(); ++index) {
    monitor.progress("looking for repeated samples", index, data.size());
    for (const std::uint64_t hash : sample_hashes(data.read(index), states)) unseen.erase(hash);
    if (one_in * (count - unseen.size()) >= count) return true;
  }
  return false;
}

void split_data(Split& split, Dataset& data, bool takes_test, const SplitOptions& options, Evaluator& evaluator,
                Monitor& monitor) {
  using enum Part;
  Splitter splitter(data, options, evaluator, monitor);
  const bool chooses = options.refines || options.searches;
  const bool can_split = splitter.units() >= least_batches_to_split;
  if (takes_test && can_split && (!chooses || splitter.units() >= least_batches_to_test))
    splitter.take(test, splitter.test_share());
  if (chooses && can_split) splitter.take(validation, options.validation_share);
  splitter.regroup(split.owned);

  split.has_stretches = splitter.has_stretches();
  split.test = splitter.samples_of({test});
  split.all = splitter.samples_of({fitting, validation, test});
  split.widest = splitter.samples_of({fitting, validation});
  split.calibration = options.searches ? splitter.samples_of({fitting}) : split.widest;
  split.evaluation = chooses && can_split ? splitter.samples_of({validation}) : split.widest;
  if (options.refines && can_split)
    std::tie(split.fitting, split.validation) = std::pair(splitter.samples_of({fitting}), split.evaluation);
  if (options.refines && !can_split)
    monitor.note(fmt::format("winning accuracy back takes {} batches of samples or more", least_batches_to_split));
}

void take_eval_data(Split& split, Dataset& eval_data, const SplitOptions& options, Evaluator& evaluator,
                    Monitor& monitor) {
  split.test = split.all = split.timing = Samples::all_of(eval_data);
  if (!split.evaluation.dataset) split.evaluation = split.widest = split.test;
  const bool has_others = split.widest.dataset != &eval_data && split.widest.indices.size() >= least_batches_to_split;
  if (!options.searches || has_others) return;
  // There are no other samples to choose on, so half of these must serve.
  Splitter splitter(eval_data, options, evaluator, monitor);
  if (splitter.units() >= least_batches_to_split) splitter.take(Part::test, 0.5);
  splitter.regroup(split.owned);
  split.evaluation = split.widest = splitter.samples_of({Part::fitting});
  split.test = split.all = splitter.samples_of({Part::test});
}

void keep_to_limits(Split& split, const SplitOptions& options, Monitor& monitor) {
  const std::size_t all = split.widest.indices.size() + split.test.indices.size();
  // The limits count the user's batches, which may have been cut into rows.
  const auto within_limit = [&](const Samples& samples, std::size_t most) {
    const bool is_cut =
        samples.dataset && samples.dataset != split.timing.dataset && split.all.dataset == samples.dataset;
    const std::size_t pieces =
        is_cut ? std::max<std::size_t>(samples.dataset->size() / split.timing.indices.size(), 1) : 1;
    return samples.spread(most > SIZE_MAX / pieces ? most : most * pieces);
  };
  split.test = within_limit(split.test, options.most_test_batches);
  const std::size_t before = split.widest.indices.size();
  const std::size_t after = within_limit(split.widest, options.most_batches).indices.size();
  for (Samples* part : {&split.calibration, &split.fitting, &split.validation, &split.evaluation, &split.widest}) {
    if (after < before) *part = part->spread((part->indices.size() * after + before - 1) / before);
  }
  if (const std::size_t used = split.widest.indices.size() + split.test.indices.size(); used < all)
    monitor.note(fmt::format("the time limit leaves room for {} of the {} batches of samples", used, all));
}

}  // namespace

Split split_samples(const CalibrationData& given, const SplitOptions& options, Evaluator& evaluator, Monitor& monitor) {
  if ((given.data || given.stream) && given.statistics)
    fail("both samples and statistics are given to calibrate on; give one, and samples to judge on as --eval-data");
  if (given.data && given.stream) fail("both a dataset and a stream are given to calibrate on; give one");

  Split split{given.statistics, given.stream};
  const bool measures = options.verifies || options.searches;
  const bool splits_data = options.refines || options.searches || (options.verifies && !given.eval_data);
  Dataset* data = given.data;
  if (given.stream && (splits_data || measures || may_have_state(evaluator.original())))
    data = split.owned.emplace_back(spool(*std::exchange(split.stream, nullptr), monitor)).get();
  data = evaluator.with_states(data, monitor);
  Dataset* eval_data = measures ? evaluator.with_states(given.eval_data, monitor) : nullptr;

  if (data) split.calibration = split.timing = Samples::all_of(*data);
  if (data && splits_data) split_data(split, *data, options.verifies && !eval_data, options, evaluator, monitor);
  if (eval_data) {
    take_eval_data(split, *eval_data, options, evaluator, monitor);
    split.overlaps = data && share_samples(*data, *eval_data, evaluator.tasks().states, monitor);
  }
  if (!measures) split.evaluation = {};
  keep_to_limits(split, options, monitor);
  return split;
}

void infer_tasks(Evaluator& evaluator, const TaskChoices& choices, const Split& split) {
  evaluator.infer_tasks(choices, split.evaluation.dataset || split.validation.dataset ? split.widest : Samples{},
                        {split.evaluation.dataset, split.test.dataset});
}

}  // namespace bitwright
