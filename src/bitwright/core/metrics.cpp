#include "bitwright/core/metrics.h"

#include <cmath>
#include <limits>

namespace bitwright {

void ErrorSums::add(std::span<const float> reference, std::span<const float> values) {
  for (std::size_t i = 0; i < reference.size(); ++i) {
    const double x = reference[i];
    const double y = values[i];
    if (std::isfinite(x - y)) {
      signal += x * x;
      noise += (x - y) * (x - y);
      other += y * y;
      product += x * y;
    } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
      noise = std::numeric_limits<double>::infinity();
    }
  }
}

void ErrorSums::merge(const ErrorSums& more) {
  signal += more.signal;
  noise += more.noise;
  other += more.other;
  product += more.product;
}

double ErrorSums::sqnr_db() const {
  return noise == 0 ? std::numeric_limits<double>::infinity() : 10 * std::log10(signal / noise);
}

double ErrorSums::cosine() const {
  if (noise == 0) return 1;
  return signal == 0 || other == 0 || std::isinf(noise) ? 0 : product / (std::sqrt(signal) * std::sqrt(other));
}

}  // namespace bitwright
