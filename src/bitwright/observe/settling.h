/// Ending a calibration early, once more batches no longer widen the ranges.
#pragma once

#include <functional>

#include "bitwright/observe/collector.h"

namespace bitwright {

/// Runs the batches in rounds until the ranges have settled, and at least `least` of them. Of the rest it runs those
/// whose inputs are more extreme than any before. The outcome does not depend on the number of threads.
void observe_until_settled(Collector& collector, const BatchStream& batches,
                           const std::function<std::size_t(std::size_t)>& fold_of, std::size_t least,
                           const Context& context);

}  // namespace bitwright
