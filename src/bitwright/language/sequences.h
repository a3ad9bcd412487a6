/// The samples of a language model: windows of a running text, or the inputs of an encoder with what follows from them.
#pragma once

#include "bitwright/data/tokenizer.h"
#include "bitwright/language/generator.h"

namespace bitwright {

struct Sequence {
  /// For messages, it says where it is from.
  std::string name;
  /// These are the encoder's token ids or features, if there is an encoder.
  Tensor source;
  /// The decoder reads these. Those from `prompt` on are predicted and scored.
  Ints tokens;
  std::size_t prompt = 0;
  /// This is the text that a pair gives for the decoder. Without one, it reads what the float model generates.
  Ints target;
};

/// Reads text, or recordings for a model that hears. Throws `Error` if there is too little. The tokens of an
/// encoder-decoder are left for `complete_sequences`.
std::vector<Sequence> read_sequences(const Path& path, const Architecture& architecture, const ModelFolder& folder,
                                     const Tokenizer& tokenizer, Monitor& monitor);

/// Gives each sequence that has no tokens yet its prompt, and its target or else what `reference` generates.
void complete_sequences(std::span<Sequence> sequences, const Generator& reference, const Context& context);

/// An encoder-decoder generates at most this many tokens.
constexpr std::int64_t most_generated_tokens = 128;

struct SequenceSplit {
  /// Weights are fitted on the first, mixes are chosen on the second, and the verdict is on the third.
  std::vector<Sequence> fitting;
  std::vector<Sequence> validation;
  std::vector<Sequence> test;
  /// The test's are among the others too.
  bool overlaps = false;
};

/// Each part takes from all over the data. The `evaluation` samples, if there are any, are the test's.
SequenceSplit split_sequences(const std::vector<Sequence>& data, const std::vector<Sequence>& evaluation,
                              Effort effort);

/// Returns at most that many, evenly spaced.
std::vector<Sequence> spread(const std::vector<Sequence>& sequences, std::size_t most);

}  // namespace bitwright
