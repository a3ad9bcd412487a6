/// Everything that a user can set, from the command line or from Python.
#pragma once

#include "bitwright/bitwright.h"

namespace bitwright {

/// The files that a command line names. One that was left out is empty.
struct FileNames {
  std::string model;
  /// This is the second model of a comparison.
  std::string other;
  std::vector<Path> shards;
  std::string data;
  std::string eval_data;
  std::string stats;
  std::string config;
  std::string target;
  std::string encodings;
  std::string plan;

  std::string output;
  std::string json;
  std::string report;
  std::string save_plan;
  std::string save_encodings;
  std::string save_config;
  std::string save_cure;
  std::string save_tensors;
  std::string save_frontier;
};

/// It holds the library's own structs, so that a new field of one needs only a row in table.cpp.
struct Settings {
  QuantizeOptions quantizing;
  TuneOptions tuning;
  CompareOptions comparing;
  OptimizeOptions optimizing;
  DataOptions reading;
  RuntimeOptions runtime;
  int threads = 0;
  FixedShapes shapes;
  std::optional<std::size_t> points;
  bool external_data = false;
  bool explain = false;
  FileNames files;

  /// These add what the job shares with `quantize`, such as the target.
  TuneOptions for_tune(bool shows_frontier) const;
  CompareOptions for_compare() const;
  OptimizeOptions for_optimize() const;
  ShadowOptions for_shadow() const;
  CollectOptions for_calibrate() const;
};

}  // namespace bitwright
