/// Which stored array feeds which input, and how its rows become batches.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "bitwright/data/source.h"

namespace bitwright {

struct Binding {
  enum class Form : std::uint8_t {
    /// The array as it is goes into every batch of its record.
    repeated,
    /// Its rows are the batch's rows.
    rows,
    /// It is a single row, and lacks the axis that says so.
    one_row,
    /// Each of its rows is a whole input.
    stack,
    /// It has no array: it is a state, or follows from a decoder's token ids.
    implied,
  };
  struct Input {
    std::size_t array;
    Form form;
  };

  /// In the order of the model's inputs.
  std::vector<Input> inputs;
  std::optional<std::size_t> labels;
  /// The record is cut into this many rows, and this many make a batch.
  std::int64_t rows = 1;
  std::int64_t rows_per_batch = 1;
  /// The model takes no other number of rows, so short batches must be filled.
  bool fixed_batch = false;
  /// Arrays that the model does not take.
  std::set<std::string> ignored;
};

/// Throws `Error` for an array whose shape cannot fit, and for a missing one that is not among the `states`.
Binding bind_arrays(std::span<const StoredArray> arrays, std::span<const Port> inputs, bool stacked,
                    std::optional<std::int64_t> batch_size, const StateNames& states);

}  // namespace bitwright
