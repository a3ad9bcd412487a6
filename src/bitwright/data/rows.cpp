#include "bitwright/data/rows.h"

#include <algorithm>

#include "bitwright/graph/fingerprint.h"

namespace bitwright {
namespace {

std::uint64_t hash_of_values(const Tensor& tensor, std::uint64_t hash) {
  if (tensor.type() != ElemType::string) return hash_of(tensor.bytes(), hash);
  for (const std::string& text : tensor.strings()) hash = hash_of(text, hash);
  return hash;
}

}  // namespace

RowInputs::RowInputs(const Model& model) {
  for (const Port& input : model.inputs()) {
    const auto& dims = input.type.dims;
    if (is_numeric(input.type.elem) && dims && !dims->empty() && !dims->front().fixed()) names_.insert(input.name);
  }
}

std::int64_t RowInputs::rows_in(const Batch& batch) const {
  std::set<std::int64_t> counts;
  for (const std::string& name : names_) counts.insert(batch.inputs.at(name).shape().at(0));
  const std::int64_t rows = counts.size() == 1 ? *counts.begin() : 0;
  return rows > 0 && (!batch.labels || batch.labels->size() % rows == 0) ? rows : 0;
}

std::uint64_t RowInputs::likeness_of(const Batch& batch) const {
  std::uint64_t hash = batch.labels ? 1 : 0;
  for (const auto& [name, tensor] : batch.inputs) {
    hash = names_.contains(name) ? hash_of(to_string(Shape(tensor.shape().begin() + 1, tensor.shape().end())), hash)
                                 : hash_of_values(tensor, hash);
  }
  return hash;
}

Batch RowInputs::cut(const Batch& batch, std::int64_t begin, std::int64_t end) const {
  Batch part = batch;
  for (const std::string& name : names_) part.inputs[name] = batch.inputs.at(name).rows(begin, end);
  if (batch.labels) {
    const std::int64_t per_row = batch.labels->size() / rows_in(batch);
    part.labels = batch.labels->rows(begin * per_row, end * per_row);
  }
  part.samples = end - begin;
  return part;
}

Batch RowInputs::joined(std::span<const Batch> batches) const {
  Batch whole = batches[0];
  if (batches.size() == 1) return whole;
  for (const std::string& name : names_)
    whole.inputs[name] = concatenated(transformed(batches, [&](const Batch& batch) { return batch.inputs.at(name); }));
  if (whole.labels)
    whole.labels =
        concatenated(transformed(batches, [](const Batch& batch) { return batch.labels.value_or(Tensor()); }));
  whole.samples = rows_in(whole);
  return whole;
}

Batch RegroupedRows::read(std::size_t index) {
  std::vector<Batch> parts;
  for (const Row& row : batches_.at(index)) {
    if (open_index_ != row.batch) open_ = source_.read(row.batch);
    open_index_ = row.batch;
    parts.push_back(row.position ? inputs_.cut(open_, *row.position, *row.position + 1) : open_);
  }
  return inputs_.joined(parts);
}

std::optional<Ints> RegroupedRows::known_labels(std::size_t index) const {
  Ints labels;
  for (const Row& row : batches_.at(index)) std::ranges::copy(row.labels, back_inserter(labels));
  return labels;
}

std::vector<std::uint64_t> sample_hashes(const Batch& batch, const StateNames& left_out) {
  std::vector<std::uint64_t> hashes(batch.samples);
  for (const auto& [name, tensor] : batch.inputs) {
    if (left_out.contains(name)) continue;
    const bool has_rows = is_numeric(tensor.type()) && tensor.rank() > 0 && tensor.shape()[0] == batch.samples;
    const std::uint64_t whole = has_rows ? 0 : hash_of_values(tensor, 0);
    for (std::int64_t row = 0; row < batch.samples; ++row)
      hashes[row] = has_rows ? hash_of(tensor.rows(row, row + 1).bytes(), hashes[row]) : 31 * hashes[row] + whole;
  }
  return hashes;
}

}  // namespace bitwright
