/// What each kernel of some quantized forms of one model takes, by the back end's profiler.
#pragma once

#include <map>
#include <vector>

#include "bitwright/measure/evaluator.h"

namespace bitwright {

/// All of these are shares of the time of the user's model.
struct KernelTimes {
  /// A site's time includes the elementwise nodes after it, which the runtime may fuse into it.
  std::vector<double> sites;
  /// These are Q and DQ, with the changes of layout beside them.
  double conversions = 0;
  double whole = 0;
};

/// Times each of the `lowered` forms of `model`, in interleaved runs of one batch. `sites` numbers the nodes whose
/// times are wanted, from 0. A form that the back end refuses gets no sites.
std::vector<KernelTimes> time_kernels(const Model& model, const std::map<NodeId, std::size_t>& sites,
                                      const std::vector<Model>& lowered, const Batch& batch, const Evaluator& evaluator,
                                      const Context& context);

}  // namespace bitwright
