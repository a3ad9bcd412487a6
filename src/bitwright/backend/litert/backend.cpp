#include "bitwright/backend/runner/backend.h"

#include <cmath>

#include "bitwright/backend/litert/file_ports.h"
#include "bitwright/backend/litert/runtimes.h"
#include "bitwright/core/error.h"
#include "bitwright/core/platform.h"

namespace bitwright::litert {
namespace {

/// Each of the first three is null if it is not there.
struct Tools {
  std::unique_ptr<Backend> runner;
  /// Our own runner can also leave a model's state alone between samples.
  std::unique_ptr<Backend> streamer;
  std::unique_ptr<Backend> compiler;
  /// The runner's figure for memory is the arena.
  bool measures_arena = false;

  const Backend* runner_for(const LoadOptions& options) const { return (options.streams ? streamer : runner).get(); }
};

class TfliteModel : public Executable {
 public:
  /// Without a runner, the `simulation` gives the outputs.
  TfliteModel(FilePorts ports, const Tools& tools, std::shared_ptr<Executable> simulation, const LoadOptions& options)
      : ports_(std::move(ports)),
        tools_(tools),
        runner_(tools.runner_for(options)),
        streams_(options.streams),
        running_(runner_ ? runner_->load(ports_.file(), options) : std::move(simulation)) {}

  void announce(std::size_t count, const std::function<Feeds(std::size_t)>& feeds) const override {
    if (!runner_) return;
    std::vector<std::pair<std::size_t, std::size_t>> runs;
    for (std::size_t batch = 0; batch < count; ++batch) {
      for (std::size_t row = ports_.runs_for(feeds(batch)).size(); row-- > 0;) runs.emplace_back(batch, row);
    }
    // Only one batch is held at a time.
    std::pair<std::size_t, std::vector<Feeds>> open{count, {}};
    running_->announce(runs.size(), [&](std::size_t run) {
      if (open.first != runs[run].first) open = {runs[run].first, ports_.runs_for(feeds(runs[run].first))};
      return open.second[runs[run].second];
    });
  }

  std::vector<Tensor> run(const Feeds& feeds) const override {
    if (!runner_) return running_->run(feeds);
    const std::vector<Feeds> runs = ports_.runs_for(feeds);
    if (!streams_) running_->announce(runs.size(), [&](std::size_t row) { return runs[row]; });
    return ports_.outputs_of(transformed(runs, [&](const Feeds& own) { return running_->run(own); }));
  }

  double time(const Feeds& feeds) const override {
    return runner_ ? running_->time(ports_.runs_for(feeds)[0]) : INFINITY;
  }

  RunReport report() const override {
    const tflite::Summary& summary = ports_.summary();
    const Feeds blank = ports_.blank_feeds();
    const auto writer_of = [&](const std::string& tensor, const std::string& otherwise) {
      return summary.writers.contains(tensor) ? summary.writers.at(tensor) : otherwise;
    };
    Arena arena{summary.peak_bytes, summary.peak_bytes, summary.peak_tensor, writer_of(summary.peak_tensor, "")};
    RunReport report;
    for (const Backend* tool : {tools_.runner.get(), tools_.compiler.get()}) {
      if (!tool) continue;
      const auto loaded = tool->load(ports_.file(), {});
      // The time is known once the file has run, and asking for it makes it run if it has not.
      loaded->time(blank);
      const auto bytes = tool->memory_of(ports_.file(), {&blank, 1});
      if (bytes && tools_.measures_arena) arena.bytes = *bytes;
      arena.is_measured = bytes && tools_.measures_arena;
      report = loaded->report();
    }
    report.arena = arena;
    if (!report.fallbacks) return report;
    // Vela names only the tensor that an operator on the CPU writes.
    for (Fallback& node : *report.fallbacks) node.op = writer_of(node.name, node.op);
    return report;
  }

 private:
  FilePorts ports_;
  const Tools& tools_;
  const Backend* runner_;
  bool streams_;
  std::shared_ptr<Executable> running_;
};

class LiteRtBackend : public Backend {
 public:
  LiteRtBackend(const Target& target, const Context& context)
      : context_(context),
        host_(host_backend(context)),
        runtimes_(context.runtime.options()),
        machine_(host_->machine()) {
    const bool is_micro = target.backend == micro_backend;
    const RuntimeOptions& options = context.runtime.options();
    const auto start = [&](const char* name, const std::vector<std::string>& words) {
      return make_runner(context, {runtimes_.command(words), name, INFINITY, true});
    };
    const auto version = runtimes_.version(target.backend);
    if (!options.runner.empty()) {
      tools_.runner =
          make_runner(context, {.command = options.runner, .timeout = options.runner_timeout, .takes_tflite = true});
      machine_ = tools_.runner->machine();
    } else if (version) {
      const char* name = is_micro ? "TensorFlow Lite Micro" : "LiteRT";
      std::vector<std::string> words(is_micro ? 1 : 0, "--micro");
      tools_.runner = start(name, words);
      words.emplace_back("--stream");
      tools_.streamer = start(name, words);
      machine_ = {
          .runtime = *version, .provider = "cpu", .cpu = cpu_name(), .emulated = is_micro, .backend = target.backend};
    }
    const auto compiler = target.npu.empty() || !options.runner.empty() ? std::nullopt : runtimes_.version("vela");
    if (compiler) {
      tools_.compiler = start("Vela", {"--vela", target.npu});
      machine_.provider = target.npu;
      machine_.settings = *compiler;
    }
    tools_.measures_arena = is_micro || !options.runner.empty();
    if (!tools_.runner || (!target.npu.empty() && !compiler && options.runner.empty()))
      context.monitor().note(fmt::format("{}; run \"{}\"",
                                         tools_.runner ? "Vela is not installed, so cycles are not estimated"
                                                       : "the target's runtime is not installed, so it is simulated",
                                         install_command));
  }

  Machine machine() const override { return machine_; }
  std::uint64_t size_of(const Model& model) const override {
    return FilePorts(model, context_.runtime).file().source.tflite.view.size();
  }
  std::shared_ptr<Executable> load(const Model& model, const LoadOptions& options) const override {
    return std::make_shared<TfliteModel>(FilePorts(model, context_.runtime), tools_,
                                         tools_.runner_for(options) ? nullptr : host_->load(model, options), options);
  }
  bool has_arena() const override { return true; }
  bool keeps_state() const override { return true; }
  std::optional<std::uint64_t> memory_of(const Model& model, std::span<const Feeds> /*feeds*/) const override {
    return TfliteModel(FilePorts(model, context_.runtime), tools_, nullptr, {}).report().arena.value_or(Arena{}).bytes;
  }
  const Backend& for_screening() const override { return *host_; }

 private:
  Context context_;
  std::unique_ptr<Backend> host_;
  Runtimes runtimes_;
  Machine machine_;
  Tools tools_;
};

std::unique_ptr<Backend> make_litert(const Target& target, const Context& context) {
  if (!context.runtime.on_cpu())
    fail("a provider is one of ONNX Runtime's, and {} writes TFLite; leave out --provider", target.name);
  return std::make_unique<LiteRtBackend>(target, context);
}

[[maybe_unused]] const bool has_litert = register_backend(litert_backend, make_litert);
[[maybe_unused]] const bool has_micro = register_backend(micro_backend, make_litert);

}  // namespace
}  // namespace bitwright::litert
