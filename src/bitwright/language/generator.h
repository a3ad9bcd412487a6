/// Running a language model as it is deployed: the encoder once, then a prompt, then one token after another.
#pragma once

#include "bitwright/backend/backend.h"
#include "bitwright/language/architecture.h"

namespace bitwright {

/// One file ran on these inputs.
struct Call {
  std::size_t file = 0;
  Feeds feeds;
};

/// This is a text on its way through a model.
struct Decoding {
  Ints tokens;
  /// It holds the caches and what the encoder gave, by their usual names.
  Feeds kept;
  /// If it is set, each run is added to it.
  std::vector<Call>* calls = nullptr;
};

/// Each returns all inputs of the model. `source` is an encoder's token ids or features. Throws `Error` naming an input
/// that cannot be filled.
Feeds encoder_feeds(const Architecture& architecture, const Model& model, const Tensor& source);
Feeds decoder_feeds(const Architecture& architecture, const Model& model, const Decoding& decoding,
                    std::span<const std::int64_t> tokens);
/// Returns a decoding in which the encoder has given these outputs.
Decoding after_encoder(const Architecture& architecture, const Model& model, const Tensor& source,
                       std::span<const Tensor> outputs);

/// Throws `Error` if an input of a file that runs cannot be filled.
void require_drivable(const Architecture& architecture, const ModelFolder& folder);

/// Calls may overlap.
class Generator {
 public:
  Generator(const Architecture& architecture, ModelFolder folder, const Backend& backend, const LoadOptions& options);

  const Architecture& architecture() const { return architecture_; }
  const ModelFolder& folder() const { return folder_; }

  /// Runs the encoder, if there is one.
  Decoding begin(const Tensor& source, std::vector<Call>* calls = nullptr) const;
  /// Returns the logits that follow each of the tokens, as float32 rows. Some models give only the last.
  Tensor advance(Decoding& decoding, std::span<const std::int64_t> tokens) const;
  /// Returns the likeliest tokens after the prompt, up to one that ends the text.
  Ints generate(Decoding decoding, const Ints& prompt, std::int64_t most_tokens) const;
  /// Returns the seconds that the runs take.
  double time(std::span<const Call> calls) const;

 private:
  std::vector<Tensor> run(Call call, std::vector<Call>* calls) const;

  Architecture architecture_;
  ModelFolder folder_;
  std::map<std::size_t, std::shared_ptr<Executable>> executables_;
};

}  // namespace bitwright
