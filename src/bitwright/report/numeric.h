/// What `compare` returns, and the forms in which its result and that of `shadow` are shown.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/backend/timing.h"
#include "bitwright/compare/layers.h"
#include "bitwright/compare/shadows.h"
#include "bitwright/diagnose/diagnosis.h"
#include "bitwright/report/results.h"

namespace bitwright {

struct CompareResult {
  /// What the two models are called.
  std::string a;
  std::string b;
  /// Of B against A.
  Verdict verdict;
  /// In A's running order.
  std::vector<LayerComparison> layers;
  std::vector<Origin> unmatched_a;
  std::vector<Origin> unmatched_b;
  /// Empty without samples, or if it was not asked for.
  std::optional<Diagnosis> diagnosis;
  /// By kernel. Empty unless they were asked for.
  std::map<std::string, KernelTime> times_a;
  std::map<std::string, KernelTime> times_b;
  std::vector<std::string> warnings;
};

/// With `for_page`, it has each layer's distribution too.
std::string to_json(const CompareResult& result, bool for_page = false);
std::string to_json(const ShadowResult& result);

std::string to_text(const CompareResult& result, bool with_verdict = true);
std::string to_text(const ShadowResult& result);

/// One page, which needs no network.
std::string to_html(const CompareResult& result);
std::string to_html(const ShadowResult& result);
/// `explanation` is what `explain` made of the result.
std::string to_html(const QuantizeResult& result, const CompareResult& explanation);
std::string to_html(const TuneResult& result, const CompareResult& explanation);

/// The tensors that were kept, by the keys that docs/formats.md describes.
std::map<std::string, Tensor> kept_tensors(const CompareResult& result);
std::map<std::string, Tensor> kept_tensors(const ShadowResult& result);

/// Returns the rules as one line of a config file.
std::string config_line(const Remedy& remedy);

}  // namespace bitwright
