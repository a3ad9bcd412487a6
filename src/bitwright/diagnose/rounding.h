/// What a quantizer does to the tensors that pass it. Private to this folder.
#pragma once

#include <optional>
#include <string_view>

#include "bitwright/diagnose/diagnosis.h"
#include "bitwright/observe/statistics.h"

namespace bitwright {

class Rounding {
 public:
  /// A dynamic quantizer has no encoding.
  explicit Rounding(std::optional<Encoding> encoding = {}) : encoding_(std::move(encoding)) {}

  void add(const Tensor& tensor, int channel_axis);
  /// Returns it as a share of the signal's power.
  double noise() const;
  /// Sets the cause and its evidence. `tensor` is "its input" or "its output".
  void explain(Finding& finding, std::string_view tensor, bool is_joined) const;

 private:
  std::optional<Encoding> encoding_;
  TensorStatistics statistics_;
  double signal_ = 0;
  double clipping_ = 0;
  double rounding_ = 0;
  std::uint64_t clipped_ = 0;
};

}  // namespace bitwright
