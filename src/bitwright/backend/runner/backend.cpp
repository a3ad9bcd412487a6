#include "bitwright/backend/runner/backend.h"

#include <cmath>
#include <limits>

#include "bitwright/backend/fixed_shapes.h"
#include "bitwright/backend/runner/call.h"
#include "bitwright/core/error.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/onnx/save.h"

namespace bitwright {
namespace {

std::uint64_t hash_of_tensor(const std::string& name, const Tensor& tensor, std::uint64_t hash) {
  hash = hash_of(tensor.bytes(), hash_of(name + to_string(ValueType::of(tensor)), hash));
  if (tensor.type() != ElemType::string) return hash;
  for (const std::string& text : tensor.strings()) hash = hash_of(text, hash);
  return hash;
}

std::uint64_t hash_of_feeds(const Feeds& feeds) {
  std::uint64_t hash = 0;
  for (const auto& [name, tensor] : feeds) hash = hash_of_tensor(name, tensor, hash);
  return hash;
}

std::uint64_t hash_of_model(const Model& model, const Runner& runner) {
  if (runner.takes_tflite) return hash_of(model.source.tflite.view);
  const SplitModel split = serialize_without_weights(model);
  std::uint64_t hash = hash_of(split.proto);
  for (const auto& [name, tensor] : split.weights) hash = hash_of_tensor(name, tensor, hash);
  return hash;
}

/// The runner has told this of one model.
struct Told {
  RunnerFigures latest;
  /// A call tells one time, which says something only if all its samples have one shape.
  std::map<InputShapes, std::optional<double>> ms;
  bool has_run = false;
  bool has_failed = false;
};

/// All loaded models share it, so that the device gets one at a time, and is asked for no figure twice.
struct Device {
  Context context;
  Runner runner;
  std::mutex mutex;
  std::map<std::uint64_t, Told> told;
};

class RemoteModel : public Executable {
 public:
  RemoteModel(const Model& model, bool is_original, Device& device)
      : model_(model), key_(hash_of_model(model, device.runner)), is_original_(is_original), device_(device) {}

  void announce(std::size_t count, const std::function<Feeds(std::size_t)>& feeds) const override {
    const std::scoped_lock lock(device_.mutex);
    send(count, feeds);
  }

  std::vector<Tensor> run(const Feeds& feeds) const override {
    const std::scoped_lock lock(device_.mutex);
    send(1, [&](std::size_t) { return feeds; });
    const auto& [call, number] = answers_.at(hash_of_feeds(feeds));
    return call->outputs_of(number, model_, feeds);
  }

  double time(const Feeds& feeds) const override {
    const std::scoped_lock lock(device_.mutex);
    Told& told = device_.told[key_];
    if (!told.has_failed && !told.ms.contains(shapes_of(feeds)) && (!told.has_run || told.latest.ms)) {
      try {
        answers_.erase(hash_of_feeds(feeds));
        send(1, [&](std::size_t) { return feeds; });
      } catch (const RunnerFailed&) {
        if (!is_original_) throw;
        told.has_failed = true;
        device_.context.monitor().note("the runner cannot run the float model, so there is no time to compare with");
      }
    }
    return told.ms[shapes_of(feeds)].value_or(std::numeric_limits<double>::infinity()) / 1000;
  }

  RunReport report() const override {
    const std::scoped_lock lock(device_.mutex);
    const RunnerFigures& figures = device_.told[key_].latest;
    return {figures.fallbacks, figures.cycles};
  }

 private:
  /// Makes one call for those of the feeds that have no answer yet.
  void send(std::size_t count, const std::function<Feeds(std::size_t)>& feeds) const {
    const auto call = std::make_shared<RunnerCall>();
    std::map<std::uint64_t, std::size_t> numbers;
    std::set<InputShapes> shapes;
    for (std::size_t i = 0; i < count; ++i) {
      const Feeds own = feeds(i);
      const std::uint64_t hash = hash_of_feeds(own);
      if (answers_.contains(hash) || numbers.contains(hash)) continue;
      numbers[hash] = call->add(own);
      shapes.insert(shapes_of(own));
    }
    if (call->size() == 0) return;
    Told& told = device_.told[key_];
    told.latest = call->run(model_, device_.runner, device_.context);
    told.has_run = true;
    if (shapes.size() == 1) told.ms[*shapes.begin()] = told.latest.ms;
    // Each call holds two open folders, and a stream makes one call for each step.
    constexpr std::size_t most_calls = 8;
    if (++calls_ % most_calls == 0)
      std::erase_if(answers_, [](const auto& own) { return own.second.first->size() == 1; });
    for (const auto& [hash, number] : numbers) answers_[hash] = {call, number};
  }

  Model model_;
  std::uint64_t key_;
  bool is_original_;
  Device& device_;
  mutable std::size_t calls_ = 0;
  mutable std::map<std::uint64_t, std::pair<std::shared_ptr<RunnerCall>, std::size_t>> answers_;
};

/// All streams are one call, of a runner that resets the model only where one starts.
class RemoteStream : public Executable {
 public:
  RemoteStream(Model model, Device& device) : model_(std::move(model)), device_(device) {}

  void announce(std::size_t count, const std::function<Feeds(std::size_t)>& feeds) const override {
    call_ = std::make_unique<RunnerCall>();
    next_ = 0;
    for (std::size_t i = 0; i < count; ++i) call_->add(feeds(i));
    const std::scoped_lock lock(device_.mutex);
    call_->run(model_, device_.runner, device_.context);
  }
  std::vector<Tensor> run(const Feeds& feeds) const override { return call_->outputs_of(next_++, model_, feeds); }
  double time(const Feeds& /*feeds*/) const override { return std::numeric_limits<double>::infinity(); }

 private:
  Model model_;
  Device& device_;
  mutable std::unique_ptr<RunnerCall> call_;
  mutable std::size_t next_ = 0;
};

class RunnerBackend : public Backend {
 public:
  RunnerBackend(const Context& context, Runner runner)
      : host_(host_backend(context)), device_{context, std::move(runner)} {}

  Machine machine() const override {
    return {.provider = std::string(runner_backend),
            .backend = std::string(runner_backend),
            .settings = device_.runner.command};
  }
  std::shared_ptr<Executable> load(const Model& model, const LoadOptions& options) const override {
    if (options.streams) return std::make_shared<RemoteStream>(model, device_);
    return std::make_shared<RemoteModel>(model, options.from_source, device_);
  }
  std::optional<std::uint64_t> memory_of(const Model& model, std::span<const Feeds> feeds) const override {
    const std::uint64_t key = hash_of_model(model, device_.runner);
    const auto told = [&] {
      const std::scoped_lock lock(device_.mutex);
      return device_.told[key];
    };
    if (!told().has_run) RemoteModel(model, true, device_).time(feeds[0]);
    const auto megabytes = told().latest.memory_mb;
    return megabytes ? std::optional<std::uint64_t>(std::llround(*megabytes * 1e6)) : std::nullopt;
  }
  const Backend& for_screening() const override { return *host_; }

 private:
  std::unique_ptr<Backend> host_;
  mutable Device device_;
};

}  // namespace

std::unique_ptr<Backend> make_runner(const Context& context, Runner runner) {
  return std::make_unique<RunnerBackend>(context, std::move(runner));
}

}  // namespace bitwright
