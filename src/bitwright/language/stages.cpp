#include "bitwright/language/stages.h"

#include <algorithm>
#include <set>

#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/region.h"

namespace bitwright {
namespace {

using ValueKey = StagedModel::Key;

/// These nodes of a file compute one of its outputs, for a text from its start.
struct FirstRun {
  std::vector<NodeId> nodes;
  ValueId output;
};

/// A merged decoder is one If, and its other branch has the same matrices.
FirstRun first_run_of(const Model& model, std::size_t output) {
  FirstRun run{model.nodes_of(GraphId::main), model.outputs()[output].value};
  const NodeId last = model[run.output].producer;
  if (const auto* branch = last == NodeId::none ? nullptr : model[last].find<GraphId>("else_branch")) {
    run.output = model[*branch]
                     .outputs.at(std::ranges::find(model[last].outputs, run.output) - model[last].outputs.begin())
                     .value;
    std::ranges::copy(model.nodes_of(*branch), back_inserter(run.nodes));
  }
  std::set<NodeId> needed{model[run.output].producer};
  for (const NodeId id : run.nodes | std::views::reverse) {
    for (const ValueId input : needed.contains(id) ? model.dependencies(id) : std::vector<ValueId>{})
      needed.insert(model[input].producer);
  }
  std::erase_if(run.nodes, [&](NodeId id) { return !needed.contains(id); });
  return run;
}

/// It cuts the files that run first, one after the other.
class StageCutter {
 public:
  StageCutter(const ModelFolder& folder, const std::vector<Matrix>& matrices) : folder_(folder) {
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      for (const Matrix::Reader& reader : matrices[i].readers) matrix_of_[{reader.file, reader.use.node}] = i;
    }
  }

  /// Each node goes to the stage of the last matrix that it depends on.
  ValueKey add_file(std::size_t file, std::size_t output) {
    const Model& model = folder_.files[file].model;
    const FirstRun run = first_run_of(model, output);
    const std::size_t first = drafts_.size();
    drafts_.push_back({file});
    std::map<ValueId, std::size_t> started_by;
    for (const NodeId id : run.nodes) {
      std::size_t stage = first;
      for (const ValueId input : model.dependencies(id)) {
        if (const auto made = made_in_.find(key_of(file, input)); made != made_in_.end())
          stage = std::max(stage, made->second);
      }
      if (matrix_of_.contains({file, id}) && !model[id].is("Gather")) {
        const auto [known, is_new] = started_by.try_emplace(model[id].input(0), drafts_.size());
        if (is_new) drafts_.push_back({file});
        stage = known->second;
      }
      drafts_[stage].nodes.push_back(id);
      for (const ValueId input : model.dependencies(id))
        last_read_[key_of(file, input)] = std::max(last_read_[key_of(file, input)], stage);
      for (const ValueId made : model[id].outputs) made_in_[{file, made}] = stage;
    }
    return {file, run.output};
  }

  void connect(ValueKey input, ValueKey output) { sources_[input] = output; }

  /// `frontier` starts as the inputs of the files.
  std::vector<ModelStage> finish(std::vector<ValueKey> frontier, ValueKey result) {
    last_read_[result] = drafts_.size();
    std::vector<ModelStage> stages;
    for (std::size_t i = 0; i < drafts_.size(); ++i) stages.push_back(cut(i, frontier));
    return stages;
  }

 private:
  struct Draft {
    std::size_t file = 0;
    std::vector<NodeId> nodes;
  };

  ValueKey key_of(std::size_t file, ValueId id) const {
    const auto source = sources_.find({file, id});
    return source == sources_.end() ? ValueKey{file, id} : source->second;
  }

  ModelStage cut(std::size_t index, std::vector<ValueKey>& frontier) {
    const auto& [file, nodes] = drafts_[index];
    const Model& model = folder_.files[file].model;
    const auto position_of = [&](ValueId id) -> std::size_t {
      return std::ranges::find(frontier, key_of(file, id)) - frontier.begin();
    };
    std::vector<ValueId> outputs;
    for (const NodeId id : nodes)
      std::ranges::copy_if(model[id].outputs, back_inserter(outputs),
                           [&](ValueId made) { return last_read_[{file, made}] > index; });
    Region region = cut_region(model, nodes, outputs);
    ModelStage stage{.model = std::move(region.model), .inputs = transformed(region.inputs, position_of)};
    const std::vector<NodeId> copies = stage.model.nodes_of(GraphId::main);
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const auto matrix = matrix_of_.find({file, nodes[i]});
      if (matrix == matrix_of_.end()) continue;
      stage.readers[copies[i]] = matrix->second;
      if (model[nodes[i]].is("Gather")) continue;
      stage.input = position_of(model[nodes[i]].input(0));
      const std::size_t residual = position_of(residual_of(model, nodes[i]));
      stage.products.push_back({matrix->second, residual < frontier.size() ? std::optional(residual) : std::nullopt});
    }
    for (const ValueId id : outputs) frontier.emplace_back(file, id);
    for (std::size_t i = 0; i < frontier.size(); ++i) {
      if (last_read_[frontier[i]] > index) stage.next.push_back(i);
    }
    frontier = transformed(stage.next, [&](std::size_t i) { return frontier[i]; });
    return stage;
  }

  const ModelFolder& folder_;
  std::map<std::pair<std::size_t, NodeId>, std::size_t> matrix_of_;
  std::map<ValueKey, ValueKey> sources_;
  std::map<ValueKey, std::size_t> made_in_;
  std::map<ValueKey, std::size_t> last_read_;
  std::vector<Draft> drafts_;
};

}  // namespace

Session ModelStage::open(const Frontier& frontier, const std::vector<Matrix>& matrices,
                         const std::map<std::size_t, Quantizer>& quantized, const Context& context) const {
  return context.open(runnable(frontier, matrices, quantized), {.keeps_memory = false});
}

Model ModelStage::runnable(const Frontier& frontier, const std::vector<Matrix>& matrices,
                           const std::map<std::size_t, Quantizer>& quantized) const {
  Plan plan;
  for (const auto& [id, matrix] : readers) {
    if (!quantized.contains(matrix)) continue;
    const Quantizer& quantizer = quantized.at(matrix);
    const auto [slot, axis] = weights_of(model, model[id]).at(0);
    plan.kernels.push_back({.node = id, .precision = block_precision(quantizer.encoding.block_bits())});
    plan.uses[{id, slot}] = plan.add(matrices[matrix].for_reader(quantizer, {.channel_axis = axis}));
  }
  Model typed = model;
  for (std::size_t i = 0; i < inputs.size(); ++i) typed.retype_input(i, {frontier.at(inputs[i]).type()});
  return plan.kernels.empty() ? typed : lower(typed, plan).model;
}

Feeds ModelStage::feeds(const Frontier& frontier) const {
  Feeds feeds;
  for (std::size_t i = 0; i < inputs.size(); ++i) feeds[model.inputs()[i].name] = frontier.at(inputs[i]);
  return feeds;
}

Frontier ModelStage::after(const Frontier& frontier, const std::vector<Tensor>& outputs) const {
  return transformed(
      next, [&](std::size_t i) { return i < frontier.size() ? frontier[i] : outputs.at(i - frontier.size()); });
}

StagedModel::StagedModel(const ModelFolder& folder, const Architecture& architecture,
                         const std::vector<Matrix>& matrices)
    : folder_(folder), architecture_(architecture) {
  StageCutter cutter(folder, matrices);
  const std::size_t file = architecture.first_decoder;
  const Model& decoder = folder.files[file].model;
  std::map<std::string, Key> from_encoder;
  if (const auto encoder = architecture.encoder) {
    for (const Port& input : folder.files[*encoder].model.inputs()) first_.emplace_back(*encoder, input.value);
    from_encoder["encoder_hidden_states"] = cutter.add_file(*encoder, 0);
  }
  for (const Port& input : decoder.inputs()) {
    const auto source = from_encoder.find(architecture.usual_name(input.name));
    if (source == from_encoder.end())
      first_.emplace_back(file, input.value);
    else
      cutter.connect({file, input.value}, source->second);
  }
  stages_ = cutter.finish(first_, cutter.add_file(file, architecture.logits_of(decoder)));
}

Frontier StagedModel::start(const Sequence& sequence) const {
  std::map<std::size_t, Feeds> feeds;
  Decoding decoding;
  if (const auto file = architecture_.encoder) {
    const Model& encoder = folder_.files[*file].model;
    feeds[*file] = encoder_feeds(architecture_, encoder, sequence.source);
    decoding = after_encoder(architecture_, encoder, sequence.source, std::array{Tensor::scalar(0.0F)});
  }
  const std::size_t file = architecture_.first_decoder;
  feeds[file] = decoder_feeds(architecture_, folder_.files[file].model, decoding, sequence.tokens);
  return transformed(first_, [&](const Key& key) {
    return feeds[key.first].at(
        std::ranges::find(folder_.files[key.first].model.inputs(), key.second, &Port::value)->name);
  });
}

Activations::Activations(ActivationCache& cache, const StagedModel& model, std::span<const Sequence> sequences)
    : Activations(cache, sequences.size()) {
  for (std::size_t i = 0; i < size_; ++i) set(i, model.start(sequences[i]));
}

Activations::~Activations() {
  for (std::size_t i = 0; i < size_; ++i) cache_.forget({this, i});
}

void Activations::set(std::size_t index, Frontier frontier) {
  cache_.forget({this, index});
  cache_.keep({this, index}, std::move(frontier));
}

void Activations::advance(const ModelStage& stage, const Session& session, int workers) {
  for_each_task(size_, workers, "running", silent(), [&](std::size_t i) { set(i, stage.run(session, (*this)[i])); });
}

}  // namespace bitwright
