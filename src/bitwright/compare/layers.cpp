#include "bitwright/compare/layers.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "bitwright/graph/operators.h"

namespace bitwright {
namespace {

using enum Track::Kind;

/// Adds pairs of tensors to a track, from any thread.
class Logger {
 public:
  explicit Logger(const LogOptions& options) : options_(options) {}

  void add(Track& track, std::size_t position, const Tensor& a, const Tensor& b) {
    const auto error = a.shape() == b.shape() ? error_between(a, b) : std::nullopt;
    if (!error) return;
    const std::scoped_lock lock(mutex_);
    if (!track.error) track.error.emplace();
    track.error->merge(*error);
    State& state = states_[&track];
    ++state.runs;
    for (const auto& [name, metric] : options_.metrics)
      track.metrics[name] += metric(single_precision(a), single_precision(b));
    if (options_.keep_tensors) state.kept.emplace(position, std::pair(a, b));
  }

  void finish() {
    for (auto& [track, state] : states_) {
      for (auto& [name, sum] : track->metrics) sum /= static_cast<double>(state.runs);
      for (const auto& [position, tensors] : state.kept) {
        track->a.push_back(tensors.first);
        track->b.push_back(tensors.second);
      }
    }
    states_.clear();
  }

 private:
  struct State {
    std::size_t runs = 0;
    std::multimap<std::size_t, std::pair<Tensor, Tensor>> kept;
  };

  const LogOptions& options_;
  std::mutex mutex_;
  std::map<Track*, State> states_;
};

Origin producer_of(const Model& model, ValueId id) {
  return model[id].producer == NodeId::none ? Origin{model[id].name} : origin_of(model, model[id].producer);
}

void add_tracks(LayerComparison& layer, const Model& a, const Model& b, const UnitPair& pair, bool with_inputs) {
  for (const Track::Kind kind : {node_output, local_output})
    layer.tracks.push_back({kind, 0, 0, producer_of(a, pair.a.output), producer_of(b, pair.b.output)});
  if (!with_inputs || pair.a.inputs.size() != pair.b.inputs.size()) return;
  const Node& base = a[pair.a.base()];
  const bool is_list = base.is("Concat");
  const bool takes_all = is_list || base.is("Add") || base.is("Mul") || has(base, Trait::product);
  for (std::size_t i = 0; i < pair.a.inputs.size() && (i == 0 || takes_all); ++i) {
    const int slot = pair.a.slots[i];
    layer.tracks.push_back({node_input, is_list ? 0 : slot, is_list ? slot : 0, producer_of(a, pair.a.inputs[i]),
                            producer_of(b, pair.b.inputs[i])});
  }
}

void log_run(Logger& logger, LayerComparison& layer, std::size_t position, const PairRun& run) {
  const std::size_t calls_with_inputs = run.a_inputs.size() == run.b_inputs.size() ? run.a_inputs.size() : 0;
  std::size_t operand = 0;
  for (Track& track : layer.tracks) {
    if (track.kind == node_input) {
      for (std::size_t call = 0; call < calls_with_inputs; ++call)
        logger.add(track, position, run.a_inputs[call].at(operand), run.b_inputs[call].at(operand));
      ++operand;
    } else if (track.kind != weight) {
      const Calls& references = track.kind == local_output ? run.shadow : run.a;
      for (std::size_t call = 0; call < references.size(); ++call)
        logger.add(track, position, references[call], run.b[call]);
    }
  }
}

}  // namespace

std::string to_string(Track::Kind kind) {
  constexpr auto names = std::to_array<std::string_view>({"weight", "node_input", "node_output", "local_output"});
  return std::string(names.at(static_cast<std::size_t>(kind)));
}

std::optional<ErrorSums> LayerComparison::error(Track::Kind kind) const {
  std::optional<ErrorSums> total;
  for (const Track& track : tracks) {
    if (track.kind == kind && track.error) (total ? *total : total.emplace()).merge(*track.error);
  }
  return total;
}

std::optional<Precision> precision_of(const View& view, const Unit& unit) {
  if (has(view.canonical()[unit.base()], Trait::quantized)) return std::nullopt;
  const auto isolated = isolated_layer_of(view, unit);
  if (!isolated)
    return view.graph().holds(unit.base()) ? std::optional(view.records().precision(unit.base())) : std::nullopt;
  const Model& model = isolated->model;
  if (is_quantized(model)) return std::nullopt;
  Precision precision = Kernel{}.precision;
  for (const Kernel& kernel : isolated->plan.kernels) {
    if (has(model[kernel.node], Trait::product)) return kernel.precision;
    if (is_quantized(kernel.precision)) precision = kernel.precision;
  }
  return precision;
}

std::vector<LayerComparison> compare_weights(const View& a, const View& b, const Matching& matching,
                                             const WeightExtractors& extractors, const LogOptions& options,
                                             const Context& context) {
  std::vector<LayerComparison> layers;
  Logger logger(options);
  for (const UnitPair& pair : matching.pairs) {
    context.monitor().progress("comparing weights", layers.size(), matching.pairs.size());
    LayerComparison& layer = layers.emplace_back(origin_of(a.canonical(), pair.a.base()),
                                                 origin_of(b.canonical(), pair.b.base()), precision_of(b, pair.b));
    const auto first = extract_weights(a.canonical(), matching.units_a, pair.a.base(), extractors, context);
    const auto second = extract_weights(b.canonical(), matching.units_b, pair.b.base(), extractors, context);
    layer.tracks.reserve(first.size());
    for (int i = 0; i < std::ssize(first) && i < std::ssize(second); ++i)
      logger.add(layer.tracks.emplace_back(weight, i, 0, layer.a, layer.b), 0, first[i], second[i]);
    logger.finish();
  }
  return layers;
}

void compare_activations(std::vector<LayerComparison>& layers, const SideBySide& models, const Samples& samples,
                         const LogOptions& options, const Context& context,
                         const std::function<void(std::size_t, const Batch&, const Outputs&)>& on_outputs) {
  for (std::size_t i = 0; i < layers.size(); ++i)
    add_tracks(layers[i], models.a().canonical(), models.b().canonical(), models.matching().pairs[i], options.inputs);
  Logger logger(options);
  std::mutex mutex;
  for_each_batch(samples.stream(), context.workers(), "comparing", context.monitor(),
                 [&](std::size_t position, const Batch& batch) {
                   const auto visit = [&](std::size_t pair, const PairRun& run) {
                     log_run(logger, layers[pair], position, run);
                     const std::scoped_lock lock(mutex);
                     layers[pair].notice = std::max(layers[pair].notice, run.notice);
                   };
                   on_outputs(position, batch, models.run(batch.inputs, visit));
                 });
  logger.finish();
  for (LayerComparison& layer : layers) {
    if (layer.notice.empty() && !layer.error(node_output)) layer.notice = "no sample reached it";
  }
}

}  // namespace bitwright
