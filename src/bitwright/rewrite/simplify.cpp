#include "bitwright/rewrite/simplify.h"

#include "bitwright/onnx/check.h"
#include "bitwright/rewrite/fold_constants.h"
#include "bitwright/rewrite/rules.h"

namespace bitwright {

Model simplify(Model model, const Runtime& runtime) {
  const std::vector<RewriteRule> rules{{"remove-identity", remove_identity},
                                       {"normalize-gemm", normalize_gemm},
                                       {"fold-batch-norm", fold_batch_norm},
                                       {"fold-bias-add", fold_bias_add}};
  rewrite_to_fixed_point(model, rules);
  // New constants give new shapes, and those let more be folded.
  while (fold_constants(model, runtime) > 0) {
    infer_types(model);
    rewrite_to_fixed_point(model, rules);
  }
  return model;
}

}  // namespace bitwright
