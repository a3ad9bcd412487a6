/// Measuring a language model against the user's float one, on the target's back end.
#pragma once

#include "bitwright/language/sequences.h"
#include "bitwright/measure/verdict.h"

namespace bitwright {

/// A result with a higher KL than this is called inaccurate.
inline constexpr double language_kl_floor = 0.02;

/// Returns the bytes of the files that run.
std::uint64_t size_of(const ModelFolder& folder, const Architecture& architecture);

class LanguageJudge {
 public:
  /// The first two must outlive this.
  LanguageJudge(const ModelFolder& original, const Architecture& architecture, const Target& target,
                const Context& context);

  const Backend& backend() const { return *backend_; }
  Tasks tasks() const;
  std::uint64_t original_bytes() const { return size_of(original_, architecture_); }

  /// Returns the original, which is loaded when it is needed.
  const Generator& reference();
  /// Frees the original's memory until then.
  void unload() { reference_.reset(); }
  /// Has the ONNX checker look at each file, and the back end load it.
  Generator load(const ModelFolder& result) const;

  /// Both models read each sequence as they would generate it. If it `generates`, an encoder-decoder also writes its
  /// own text. The sequences must stay where they are, since the original's logits are cached.
  Quality score(const Generator& candidate, std::span<Sequence> sequences, bool generates, std::string_view stage);
  /// Fills in the speeds.
  void time(Verdict& verdict, const Generator& candidate, std::span<Sequence> sequences);
  std::optional<std::uint64_t> memory_of(const Generator& model, const Sequence& sequence) const;

  /// Returns all that the samples show of the candidate. With none, it has only the sizes.
  Verdict verdict_on(const Generator& candidate, std::span<Sequence> sequences, const Tokenizer* tokenizer);

 private:
  /// Returns the original's logits, and the tokens that it generates itself.
  std::vector<Tensor> expected(const Sequence& sequence) const;
  std::vector<Generation> generations(const Generator& candidate, std::span<Sequence> sequences,
                                      const Tokenizer& tokenizer);

  const ModelFolder& original_;
  const Architecture& architecture_;
  Context context_;
  std::unique_ptr<Backend> backend_;
  std::optional<Generator> reference_;
  /// Logits are large, so they go to disk.
  ActivationCache outputs_{0};
};

}  // namespace bitwright
