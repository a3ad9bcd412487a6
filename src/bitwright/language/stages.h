/// A language model cut into stages, each of which starts with the matrices that read one input. Only one stage is
/// loaded at a time, so memory follows the stage and not the model.
#pragma once

#include "bitwright/language/matrices.h"
#include "bitwright/language/sequences.h"
#include "bitwright/measure/activation_cache.h"

namespace bitwright {

/// These are the tensors that pass from one stage to the later ones. After the last, they are the logits alone.
using Frontier = std::vector<Tensor>;

struct ModelStage {
  struct Product {
    std::size_t matrix = 0;
    /// Its result is added to the frontier's tensor at this position.
    std::optional<std::size_t> residual;
  };

  Model model;
  /// Each of these of its nodes reads the matrix with that position.
  std::map<NodeId, std::size_t> readers;
  /// They all multiply the frontier's tensor at `input`. The first stage has none.
  std::vector<Product> products;
  std::size_t input = 0;
  /// These are the positions of the model's inputs in the frontier, and those of the next frontier in this one and the
  /// model's outputs together.
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> next;

  /// Opens it with these matrices quantized, on the kernels that they are deployed on. Inference cannot type what the
  /// runtime's own operators give, so the types of its inputs come from a frontier.
  Session open(const Frontier& frontier, const std::vector<Matrix>& matrices,
               const std::map<std::size_t, Quantizer>& quantized, const Context& context) const;
  /// Returns the model that `open` loads.
  Model runnable(const Frontier& frontier, const std::vector<Matrix>& matrices,
                 const std::map<std::size_t, Quantizer>& quantized) const;
  Feeds feeds(const Frontier& frontier) const;
  /// Returns the next frontier, given the model's outputs on this one.
  Frontier after(const Frontier& frontier, const std::vector<Tensor>& outputs) const;
  Frontier run(const Session& session, const Frontier& frontier) const {
    return after(frontier, run_on_samples(session, feeds(frontier)));
  }
};

/// The stages compute the encoder, and then the decoder on a whole sequence at once. That gives each layer the inputs
/// that it would get token by token.
class StagedModel {
 public:
  /// The first two must outlive this.
  StagedModel(const ModelFolder& folder, const Architecture& architecture, const std::vector<Matrix>& matrices);

  const std::vector<ModelStage>& stages() const { return stages_; }
  Frontier start(const Sequence& sequence) const;

  /// It names a value by its file.
  using Key = std::pair<std::size_t, ValueId>;

 private:
  const ModelFolder& folder_;
  const Architecture& architecture_;
  std::vector<ModelStage> stages_;
  std::vector<Key> first_;
};

/// It holds the frontiers of some sequences, as one form of the model has left them.
class Activations {
 public:
  Activations(ActivationCache& cache, std::size_t size) : cache_(cache), size_(size) {}
  Activations(ActivationCache& cache, const StagedModel& model, std::span<const Sequence> sequences);
  Activations(const Activations&) = delete;
  Activations& operator=(const Activations&) = delete;
  ~Activations();

  std::size_t size() const { return size_; }
  Frontier operator[](std::size_t index) const { return cache_.find({this, index}).value_or(Frontier{}); }
  void set(std::size_t index, Frontier frontier);
  /// Runs all through the stage.
  void advance(const ModelStage& stage, const Session& session, int workers);

 private:
  ActivationCache& cache_;
  std::size_t size_;
};

}  // namespace bitwright
