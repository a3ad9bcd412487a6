/// The command line, as plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace bitwright::cli {

/// Options that were left out are empty.
struct Arguments {
  std::string command;
  std::string model;
  std::vector<std::string> shards;
  std::string output;
  std::string json;
  int threads = 0;

  std::string data;
  std::string eval_data;
  std::string stats;
  std::optional<std::int64_t> batch_size;

  std::string resize;
  std::string crop;
  std::vector<float> mean;
  std::vector<float> std;
  std::optional<float> pixel_range;
  std::string channel_order;
  std::string layout;
  std::string labels;
  std::optional<int> sample_rate;

  std::string precision;
  std::string calibrator;
  std::string target;
  std::string config;
  std::string format;
  std::string effort;
  std::vector<std::string> with;
  std::vector<std::string> without;
  std::optional<std::uint64_t> memory_budget_mb;
  bool external_data = false;
  bool no_verify = false;
  bool integer_io = false;
  std::string encodings;
  std::string plan;
  std::string save_plan;
  std::string save_encodings;

  /// The second model of a comparison.
  std::string other;
  std::string report;
  std::string save_config;
  std::string save_tensors;
  std::vector<std::string> related;
  std::vector<std::string> unmatchable;
  bool strict = false;
  bool log_inputs = false;
  bool no_diagnosis = false;

  /// Each is a number, or an output's name, '=' and a number.
  std::vector<std::string> min_sqnr;
  std::vector<std::string> min_cosine;
  std::optional<double> min_agreement;
  std::optional<double> max_drop;
  std::optional<double> min_score;
  std::optional<double> min_speedup;
  std::string max_size;
  std::string minimize;
  std::string metric_command;
  std::string final_command;
  std::string sensitivity_command;
  std::string search;
  std::vector<std::string> candidates;
  bool all_candidates = false;
  std::optional<double> converts;
  bool count_converts = false;
  std::optional<double> time_limit;
  std::optional<std::size_t> max_trials;
  std::string checkpoint;
  bool clean_start = false;
  std::optional<std::size_t> points;
  std::string save_frontier;

  std::vector<std::string> enable;
  std::vector<std::string> disable;
  std::vector<std::string> fixed_shapes;
  std::optional<std::int64_t> opset;
  std::optional<std::size_t> stop_after;
  bool approximate = false;
  bool explain = false;

  std::string runtime;
  std::string provider;
  std::vector<std::string> custom_ops;
};

/// The arguments; or an exit status, if help, the version or a usage error has been printed.
std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv);

}  // namespace bitwright::cli
