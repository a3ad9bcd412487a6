/// Finding the cheapest mix of precisions that meets an accuracy goal; see docs/tuning.md.
#pragma once

#include "bitwright/options.h"
#include "bitwright/plan/multi_mapping.h"
#include "bitwright/report/results.h"

namespace bitwright {

struct TuneOptions {
  /// All must hold. `Aim::error` needs none, and a search by group then measures its whole list.
  std::vector<Goal> goals;
  /// The default is latency, or bit-ops for a search by group or a target that is not this machine.
  std::optional<Aim> minimize;
  std::optional<double> min_speedup;
  std::optional<std::uint64_t> max_bytes;
  /// This limits what loading and running the model add to a process, in bytes.
  std::optional<std::uint64_t> max_memory;
  /// Scores the models of the search; the one that it ends on; and each group alone, in a search by group.
  ModelMetric metric;
  ModelMetric final_metric;
  ModelMetric sensitivity_metric;

  Search search = Search::quick;
  /// Layers that no rule selects get these precisions, or widths such as "A16W8". The default is the target's usual
  /// ones.
  std::vector<std::string> candidates;
  /// A list gives a layer's candidates, and a single config pins it.
  MultiMapping mapping;
  /// These three are for a search by group. `converts` is the share of their cost that phase 3 may leave.
  bool all_candidates = false;
  std::optional<double> converts;
  bool count_converts = false;

  /// The whole job may take this many seconds.
  std::optional<double> time_limit;
  std::optional<std::size_t> max_trials;
  /// If it is named, it is resumed from, kept up to date and left there.
  Path checkpoint;
  bool clean_start = false;
  /// The quick search goes on until it has measured about this many models.
  std::size_t points = 2;
  /// Each point of the frontier then has its plan.
  bool keep_plans = false;

  /// It gives the target, the calibrator, the effort and the like. It must have no precision, mapping or encodings.
  QuantizeOptions recipe;
};

/// Without `eval_data`, a fifth of `data` is kept for the final check. Throws `Error` for bad input, and for a metric
/// that fails; a goal that is missed is no error.
TuneResult tune(const Model& model, Dataset& data, Dataset* eval_data, const TuneOptions& options,
                const Context& context = {});

}  // namespace bitwright
