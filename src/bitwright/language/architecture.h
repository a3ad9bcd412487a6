/// How the files of a language model are driven, as their ports and their configs say.
#pragma once

#include <optional>

#include "bitwright/onnx/model_folder.h"

namespace bitwright {

/// Returns true if the folder holds a decoder, or an encoder and a decoder.
bool generates_text(const ModelFolder& folder);

struct Architecture {
  /// Throws `Error` naming a file that is missing, or an input that cannot be filled.
  explicit Architecture(const ModelFolder& folder);

  /// These are positions among the folder's files. The first decoder reads the prompt, and the other each later token.
  /// Most models have one file for both.
  std::optional<std::size_t> encoder;
  std::size_t first_decoder = 0;
  std::size_t decoder = 0;
  /// The encoder takes sound, and not tokens.
  bool hears = false;

  /// These two are for caches whose files leave them free, and are 0 if the configs do not say.
  std::int64_t head_size = 0;
  std::int64_t heads = 0;
  std::int64_t most_tokens = 0;

  /// An encoder-decoder's text starts with `start`, the likeliest of the `languages`, and then `forced`.
  Ints start;
  Ints languages;
  Ints forced;
  Ints ends;
  /// These tokens are never generated, and the others never first.
  Ints suppressed;
  Ints suppressed_first;

  /// Returns the positions of the files that run.
  std::vector<std::size_t> running() const;
  /// Returns the usual name of a port. A cache's input and output have the same one, which starts with "past".
  std::string usual_name(const std::string& port) const;
  /// Returns the position of the logits among a decoder's outputs.
  std::size_t logits_of(const Model& model) const;

 private:
  /// onnxruntime-genai's config gives these patterns of names, each with the usual one. "%d" stands for the layer.
  std::vector<std::pair<std::string, std::string>> patterns_;
};

/// These ask about a usual name. A cross-attention's cache is filled once, from the encoder.
inline bool names_cache(std::string_view name) { return name.starts_with("past") && !name.ends_with("length"); }
inline bool names_cross_cache(std::string_view name) {
  return names_cache(name) && (name.find("encoder") != std::string::npos || name.find("cross") != std::string::npos);
}

}  // namespace bitwright
