#include "bitwright/measure/verdict.h"

#include <fmt/format.h>

#include "bitwright/graph/operators.h"
#include "bitwright/measure/evaluator.h"
#include "bitwright/onnx/save.h"

namespace bitwright {

std::vector<std::string> Verdict::warnings(bool has_goal) const {
  constexpr double least_speedup = 0.95;
  constexpr std::string_view remedy =
      "leave out --precision to have one chosen, or keep some layers in float with --config";
  std::vector<std::string> found;
  if (!quality || (!quality->sqnr_db && !quality->agreement)) {
    found.emplace_back(quality ? "accuracy was not measured, as no output is a numeric tensor"
                               : "accuracy was not measured; give samples, and leave out --no-verify");
  } else if (!has_goal && quality->sqnr_db && !(*quality->sqnr_db >= least_sqnr_db)) {
    found.push_back(fmt::format("the result is inaccurate: its SQNR is {:.1f} dB, under {} dB; {}", *quality->sqnr_db,
                                least_sqnr_db, remedy));
  } else if (!has_goal && !quality->sqnr_db && quality->agreement < least_agreement) {
    found.push_back(fmt::format("the result is inaccurate: it agrees with float on {:.1f}%; {}",
                                100 * quality->agreement.value_or(0), remedy));
  }
  if (held_out == false && !has_goal)
    found.emplace_back("the verdict is on samples that calibration may have seen, so it may flatter; give --eval-data");
  if (speed && speed->speedup() < least_speedup) {
    found.push_back(
        fmt::format("the result is slower than float, at {:.2f} times its speed; the precision w8 keeps float's",
                    speed->speedup()));
  }
  if (bytes >= float_bytes && !against_quantized) found.emplace_back("the result is no smaller than the float model");
  return found;
}

std::uint64_t size_of(const Model& model) { return model.source.bytes > 0 ? model.source.bytes : saved_size(model); }

Verdict unmeasured_verdict(const Model& original, const Model& result, const Backend& backend) {
  Verdict verdict{backend.machine()};
  verdict.float_bytes = size_of(original);
  verdict.bytes = saved_size(result);
  verdict.against_quantized = is_quantized(original);
  return verdict;
}

Verdict measure_against(Evaluator& evaluator, const Model& result, Dataset* data) {
  const auto executable = evaluator.load(result, {.as_saved = true});
  Verdict verdict = unmeasured_verdict(evaluator.original(), result, evaluator.backend());
  if (result.source.bytes > 0) verdict.bytes = result.source.bytes;
  verdict.loaded = true;
  if (!data) return verdict;
  const Samples samples = Samples::all_of(*data);
  verdict.quality = evaluator.score(*executable, samples, "verifying");
  if (!verdict.simulated) verdict.speed = evaluator.time(*executable, samples);
  return verdict;
}

}  // namespace bitwright
