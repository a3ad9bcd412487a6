/// What the parts of the native module share. The package checks arguments, and words the interface.
#pragma once

#include <mutex>
#include <stop_token>

#include "bitwright/core/progress.h"
#include "conversions.h"
#include "options/settings.h"

namespace bitwright::python {

/// Keeps what a job says until the caller's thread asks for it, so that the job never waits for the GIL.
class PolledMonitor final : public OverallProgress {
 public:
  void note(const std::string& message) override { say(false, message); }
  void warn(const std::string& message) override { say(true, message); }
  void progress(std::string_view stage, std::size_t done, std::size_t total) override;

  std::tuple<std::string, std::size_t, std::size_t> latest_progress();
  /// Returns the line that shows the progress of the whole job.
  std::string latest_line();
  /// Each message comes as whether it is a warning, and its text.
  nb::list take_messages();

  void throw_if_stopped() const;

  std::stop_source stop;

 private:
  void say(bool is_warning, const std::string& message);

  std::mutex mutex_;
  std::vector<std::pair<bool, std::string>> messages_;
  std::tuple<std::string, std::size_t, std::size_t> progress_;
  std::string line_;
};

/// A dataset, or a stream that becomes one if a job must read it twice.
struct AnySamples {
  std::shared_ptr<Dataset> dataset;
  BatchStream stream;

  BatchStream once() const { return dataset ? Samples::all_of(*dataset).stream() : stream; }
  Dataset* repeatable(Monitor& monitor);
};

inline Dataset* repeatable(AnySamples* samples, const Context& context) {
  return samples ? samples->repeatable(context.monitor()) : nullptr;
}

struct Report {
  std::string text;
  std::string json;

  template <class Result>
  static Report of(const Result& result) {
    return {to_text(result), to_json(result)};
  }
};

/// Returns the model, the whole report, the verdict's, and the plan.
template <class Result>
std::tuple<Model, Report, Report, PortablePlan> parts_of(Result result) {
  Report whole = Report::of(result);
  return {std::move(result.model), std::move(whole), Report::of(result.verdict), std::move(result.plan)};
}

/// Returns the comparison of a result with its float model, and the page that shows both.
std::optional<std::tuple<CompareResult, std::string>> explanation_of(const Model& model, auto& result,
                                                                     const CalibrationData& given,
                                                                     const QuantizeOptions& options,
                                                                     const Context& context) {
  const CompareResult explanation = explain(model, result, given, options, context);
  result.diagnosis = explanation.diagnosis;
  return std::tuple{explanation, to_html(result, explanation)};
}

void bind_context(const nb::module_& module);
void bind_engine(nb::module_& module);
void bind_model(const nb::module_& module);
nb::class_<Settings> bind_settings(nb::module_& module);
void bind_rewrites(const nb::module_& module, nb::class_<Settings>& settings);
void bind_stored_objects(nb::module_& module);
void bind_samples(const nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_numeric(nb::module_& module, nb::class_<Settings>& settings);
void bind_language_models(const nb::module_& module, nb::class_<Settings>& settings);
void bind_tuning(nb::module_& module, nb::class_<Settings>& settings);

}  // namespace bitwright::python
