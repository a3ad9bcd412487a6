/// Cutting batches into their rows, and joining rows into other batches.
#pragma once

#include <set>
#include <span>

#include "bitwright/data/dataset.h"

namespace bitwright {

/// It knows which inputs of a model take any number of rows.
class RowInputs {
 public:
  explicit RowInputs(const Model& model);

  /// Returns the rows that those inputs all have, or 0 if there is no such number.
  std::int64_t rows_in(const Batch& batch) const;
  /// Batches can be joined if this is the same for them.
  std::uint64_t likeness_of(const Batch& batch) const;
  Batch cut(const Batch& batch, std::int64_t begin, std::int64_t end) const;
  Batch joined(std::span<const Batch> batches) const;

 private:
  std::set<std::string> names_;
};

/// It holds the rows of another dataset, in other batches.
class RegroupedRows final : public Dataset {
 public:
  struct Row {
    std::size_t batch = 0;
    /// A batch that cannot be cut counts as one row, and has nothing here.
    std::optional<std::int64_t> position;
    Ints labels;
  };

  /// `source` must outlive this.
  RegroupedRows(Dataset& source, RowInputs inputs, std::vector<std::vector<Row>> batches)
      : source_(source), inputs_(std::move(inputs)), batches_(std::move(batches)) {}

  std::size_t size() const override { return batches_.size(); }
  Batch read(std::size_t index) override;
  std::optional<Ints> known_labels(std::size_t index) const override;

 private:
  Dataset& source_;
  RowInputs inputs_;
  std::vector<std::vector<Row>> batches_;
  std::optional<std::size_t> open_index_;
  Batch open_;
};

/// Returns a hash of each sample's inputs, which does not depend on the batch that it is in.
std::vector<std::uint64_t> sample_hashes(const Batch& batch, const StateNames& left_out);

}  // namespace bitwright
