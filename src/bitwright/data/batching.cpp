#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/data/binding.h"
#include "bitwright/data/decoder.h"
#include "bitwright/data/source.h"
#include "bitwright/data/state_inputs.h"

namespace bitwright {
namespace {

using Form = Binding::Form;

/// Some rows of one record.
struct Piece {
  std::size_t record;
  std::int64_t begin;
  std::int64_t end;
};

Tensor read_piece(const StoredArray& array, Form form, const Piece& piece) {
  if (form == Form::repeated) return array.whole();
  if (form == Form::rows) return array.rows(piece.begin, piece.end);
  Shape shape = array.shape;
  if (form == Form::one_row) {
    shape.insert(shape.begin(), 1);
    return array.whole().reshaped(shape);
  }
  shape.erase(shape.begin());
  return array.rows(piece.begin, piece.end).reshaped(shape);
}

class FittedDataset final : public Dataset {
 public:
  /// The set has no records yet.
  FittedDataset(RecordSet set, const Model& model, const DataOptions& options)
      : set_(std::move(set)),
        inputs_(model.inputs()),
        batch_size_(options.batch_size),
        given_states_(options.states),
        states_(likely_states(model, options.states)) {
    if (batch_size_ && *batch_size_ < 1) fail("the batch size is {}; give 1 or more", *batch_size_);
  }

  void add(Record record) {
    const Binding binding =
        within(record.name, [&] { return bound(record.outline.empty() ? record.open() : record.outline); });
    ignored_.insert(binding.ignored.begin(), binding.ignored.end());
    for (std::size_t i = 0; i < inputs_.size(); ++i)
      has_implied_inputs_ |= binding.inputs[i].form == Form::implied && !states_.contains(inputs_[i].name);
    add_rows(set_.records.size(), binding);
    set_.records.push_back(std::move(record));
  }

  /// After the last record.
  void finish(Monitor& monitor) {
    if (!ignored_.empty()) {
      monitor.note(fmt::format("the model has no input for the arrays {}; they are ignored",
                               quoted_list({ignored_.begin(), ignored_.end()})));
    }
    if (has_implied_inputs_)
      monitor.note("the decoder's inputs that the samples lack are made up, as at the start of a text without padding");
    if (missing_rows_ > 0) {
      monitor.note(
          fmt::format("the last batch is {} short of the model's fixed size, and repeats its samples", missing_rows_));
      fill_last_batch();
    }
  }

  const DatasetOrigin* origin() const override { return set_.origin ? &*set_.origin : nullptr; }

  /// How many batches wait for no more rows.
  std::size_t complete() const { return batches_.size() - (missing_rows_ > 0 ? 1 : 0); }

  /// Frees the records that only earlier batches read.
  void forget_before(std::size_t batch) {
    const std::size_t needed = batch < batches_.size() ? batches_[batch][0].record : set_.records.size();
    for (; forgotten_ < needed; ++forgotten_) set_.records[forgotten_] = {};
  }

  std::size_t size() const override { return batches_.size(); }
  std::vector<Path> files() const override { return set_.files; }

  std::optional<Ints> known_labels(std::size_t index) const override {
    Ints labels;
    for (const Piece& piece : batches_.at(index)) {
      const Record& record = set_.records[piece.record];
      if (record.outline.empty()) return std::nullopt;
      if (record.label) labels.push_back(*record.label);
    }
    return labels;
  }

  Batch read(std::size_t index) override {
    const std::vector<Piece>& pieces = batches_.at(index);
    const Record& first = set_.records[pieces[0].record];
    Batch batch{{}, {}, first.name, 0, first.stream, given_states_, set_.are_labels_guessed};
    std::vector<std::vector<Tensor>> parts(inputs_.size());
    std::vector<Tensor> labels;
    for (const Piece& piece : pieces) {
      within(set_.records[piece.record].name, [&] {
        open(piece.record);
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
          const Form form = binding_.inputs[i].form;
          if (form != Form::implied && (parts[i].empty() || form != Form::repeated))
            parts[i].push_back(read_input(i, piece));
        }
        if (binding_.labels)
          labels.push_back(within("'labels'", [&] { return read_labels(arrays_[*binding_.labels], piece); }));
      });
      batch.samples += piece.end - piece.begin;
    }
    within(batch.source + " and the files that share its batch", [&] {
      for (std::size_t i = 0; i < inputs_.size(); ++i) {
        if (!parts[i].empty()) batch.inputs[inputs_[i].name] = concatenated(parts[i]);
      }
    });
    if (labels.size() == pieces.size()) batch.labels = concatenated(labels);
    if (batch.samples == 1 && !parts.empty() && !parts[0].empty() && parts[0][0].rank() > 1)
      batch.samples = parts[0][0].shape()[0];
    for (const Port& input : inputs_) {
      if (!batch.inputs.contains(input.name)) imply(input, batch);
    }
    return batch;
  }

 private:
  void imply(const Port& input, Batch& batch) const {
    const auto state = states_.find(input.name);
    if (state != states_.end()) batch.states.insert(*state);
    batch.inputs[input.name] = state != states_.end()
                                   ? initial_state(input, batch.samples)
                                   : following_tokens(input, batch.inputs.at(std::string(token_input)).shape());
  }

  Binding bound(std::span<const StoredArray> arrays) const {
    return bind_arrays(arrays, inputs_, set_.stacked, batch_size_, states_);
  }

  /// Rows of different records share a batch only where the model or the user fixes its size.
  void add_rows(std::size_t record, const Binding& binding) {
    if (binding.rows_per_batch != open_batch_size_) fill_last_batch();
    for (std::int64_t row = 0; row < binding.rows;) {
      if (missing_rows_ == 0) {
        batches_.emplace_back();
        missing_rows_ = open_batch_size_ = binding.rows_per_batch;
      }
      const std::int64_t count = std::min(missing_rows_, binding.rows - row);
      batches_.back().push_back({record, row, row + count});
      row += count;
      missing_rows_ = binding.fixed_batch ? missing_rows_ - count : 0;
    }
  }

  void fill_last_batch() {
    constexpr std::int64_t most_repeated_rows = 65536;
    if (missing_rows_ > most_repeated_rows)
      fail("{}: a batch has {} rows, and these samples fall {} short; give more, or a model with a smaller batch",
           set_.records.at(batches_.back().back().record).name, open_batch_size_, missing_rows_);
    for (std::size_t i = 0; missing_rows_ > 0; ++i) {
      Piece piece = batches_.back()[i];
      piece.end = std::min(piece.end, piece.begin + missing_rows_);
      missing_rows_ -= piece.end - piece.begin;
      batches_.back().push_back(piece);
    }
  }

  void open(std::size_t record) {
    if (open_record_ == record) return;
    open_record_.reset();
    arrays_ = set_.records[record].open();
    binding_ = bound(arrays_);
    open_record_ = record;
  }

  Tensor read_input(std::size_t input, const Piece& piece) const {
    return within(fmt::format("input '{}'", inputs_[input].name), [&] {
      const auto [array, form] = binding_.inputs[input];
      const Tensor stored = read_piece(arrays_[array], form, piece);
      if (has_nan(stored)) fail("it holds NaN; mend or remove that sample");
      try {
        return convert(stored, inputs_[input].type.elem);
      } catch (const Error& error) {
        fail("{}; give the samples in the model's type", error.what());
      }
    });
  }

  Tensor read_labels(const StoredArray& array, const Piece& piece) const {
    const bool per_row = binding_.rows > 1 && !array.shape.empty() && array.shape[0] == binding_.rows;
    if (binding_.rows > 1 && !per_row) {
      fail("its shape is {} for {}; give one row per sample", to_string(array.shape), counted(binding_.rows, "sample"));
    }
    const auto labels = try_convert(per_row ? array.rows(piece.begin, piece.end) : array.whole(), ElemType::int64);
    if (!labels) fail("these are not whole numbers; give class indices, or leave the array out");
    return labels->reshaped({labels->size()});
  }

  RecordSet set_;
  std::vector<Port> inputs_;
  std::optional<std::int64_t> batch_size_;
  StateNames given_states_;
  StateNames states_;
  std::vector<std::vector<Piece>> batches_;
  std::int64_t open_batch_size_ = 0;
  std::int64_t missing_rows_ = 0;
  std::set<std::string> ignored_;
  bool has_implied_inputs_ = false;
  std::size_t forgotten_ = 0;

  std::optional<std::size_t> open_record_;
  std::vector<StoredArray> arrays_;
  Binding binding_;
};

}  // namespace

StoredArray StoredArray::of(std::string name, Tensor tensor) {
  Shape shape = tensor.shape();
  return {std::move(name), std::move(shape), [tensor = std::move(tensor)](std::int64_t begin, std::int64_t end) {
            return tensor.rank() == 0 ? tensor : tensor.rows(begin, end);
          }};
}

std::unique_ptr<Dataset> fit_to_model(RecordSet records, const Model& model, const DataOptions& options,
                                      Monitor& monitor) {
  std::vector<Record> all = std::exchange(records.records, {});
  auto dataset = std::make_unique<FittedDataset>(std::move(records), model, options);
  const std::size_t count = all.size();
  for (std::size_t index = 0; index < count; ++index) {
    monitor.progress("checking samples", index, count);
    dataset->add(std::move(all[index]));
  }
  monitor.progress("checking samples", count, count);
  dataset->finish(monitor);
  return dataset;
}

BatchStream fit_to_model(std::function<std::optional<Record>()> next_record, const Model& model,
                         const DataOptions& options, Monitor& monitor) {
  return {[dataset = std::make_shared<FittedDataset>(RecordSet{}, model, options), next_record = std::move(next_record),
           &monitor, position = std::size_t{0}, ended = false]() mutable -> std::optional<Batch> {
    while (!ended && position == dataset->complete()) {
      std::optional<Record> record = next_record();
      ended = !record;
      record ? dataset->add(*std::move(record)) : dataset->finish(monitor);
    }
    if (position == dataset->size()) return std::nullopt;
    Batch batch = dataset->read(position);
    dataset->forget_before(++position);
    return batch;
  }};
}

}  // namespace bitwright
