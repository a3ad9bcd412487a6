#include <cmath>

#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/propagate.h"

namespace bitwright {
namespace {

constexpr float least_gate_top = 6;

/// It keeps its low end, and a symmetric one its zero point.
Encoding widened(Encoding encoding) {
  const Scheme symmetric{.type = encoding.type, .symmetric = true};
  if (nonconformity(encoding, symmetric)) {
    const float low = encoding.range().min;
    encoding = choose_encoding(Range{low, least_gate_top}, {.type = encoding.type, .custom_codes = encoding.codes});
  }
  float& scale = encoding.scales[0];
  const float least = least_gate_top / static_cast<float>(std::max(encoding.codes.max - encoding.zero_point, 1));
  if (scale < least)
    scale = is_power_of_two(scale) ? std::exp2(std::ceil(std::log2(least))) : std::nextafter(least, least_gate_top * 2);
  return encoding;
}

void run_widen_gate_inputs(Rewriter& rewriter) {
  const Model& model = rewriter.model();
  for (const NodeId id : rewriter.nodes()) {
    const Node& node = model[id];
    const auto record = node.is("Sigmoid") || node.is("HardSigmoid") || node.is("HardSwish")
                            ? rewriter.records().read({id, 0})
                            : std::nullopt;
    if (!record) continue;
    Quantizer quantizer = rewriter.records().plan[*record];
    if (quantizer.encoding.range().max >= least_gate_top) continue;
    quantizer.encoding = widened(quantizer.encoding);
    quantizer.range = quantizer.encoding.range();
    rewriter.edit_records(id, [&](Records& records) { propagate_up(model, records, {id, 0}, quantizer); });
  }
}

}  // namespace

Pass widen_gate_inputs() {
  return {.name = "widen-gate-inputs",
          .description = "Widens the input range of a quantized Sigmoid, HardSigmoid or HardSwish until it holds 6",
          .run = run_widen_gate_inputs,
          .groups = {},
          .before = {"fuse-convolutions", "fuse-linear-layers", "fuse-operators", "fuse-supergroups"},
          .records_only = true};
}

}  // namespace bitwright
