/// Making quantized forms of one language model.
#pragma once

#include "bitwright/language/cache_quantization.h"
#include "bitwright/language/fitting.h"
#include "bitwright/language/judge.h"
#include "bitwright/observe/statistics.h"
#include "bitwright/plan/portable.h"
#include "bitwright/quant/rules.h"
#include "bitwright/rewrite/schedule.h"

namespace bitwright {

/// A result has this entry in its metadata if it was rotated, so that its weights no longer compare with float's.
constexpr const char* rotation_key = "bitwright.rotation";

struct LanguageCandidate {
  Formats formats;
  ModelFolder folder;
  /// Each file has its layers here.
  std::vector<std::vector<Kernel>> layers;
  std::vector<StepReport> steps;
  /// This is on the samples that may choose between candidates.
  std::optional<Quality> quality;
};

struct LanguageRecipe {
  /// These rules hold for the layers that are no matrices, and their steps for all.
  Mapping mapping;
  Target target;
  RewriteOptions rewrites;
  RefineOptions refining;
  bool int8_cache = false;
};

class LanguageBuilder {
 public:
  /// Rewrites the graphs. All but the recipe must outlive this.
  LanguageBuilder(const ModelFolder& original, const Architecture& architecture, LanguageRecipe recipe,
                  SequenceSplit& split, LanguageJudge& judge, const Context& context);

  const Architecture& architecture() const { return architecture_; }
  /// These are the rewritten float models. `transform` changes them and the matrices.
  const ModelFolder& prepared() const { return prepared_; }
  const std::vector<Matrix>& matrices() const { return matrices_; }
  const std::vector<RewriteEvent>& changes() const { return changes_; }
  LanguageJudge& judge() const { return judge_; }
  SequenceSplit& split() const { return split_; }
  const Context& context() const { return context_; }

  /// Returns the rule of each matrix. Throws `Error` for a rule that selects nothing in any file.
  std::vector<NodeRule> rules_under(const Mapping& mapping) const;
  /// Returns the formats that the rules give. A global rule of few bits leaves the vocabulary 8.
  Formats formats_under(const Mapping& mapping) const;
  /// Returns rules that give these formats.
  Mapping mapping_for(const Formats& formats) const;

  /// Takes the steps that change the float weights and leave the results. Rotation is only for `few_bits`.
  void transform(bool few_bits);
  /// Rounds each weight to the nearest. This has the size and the speed of a fitted candidate.
  LanguageCandidate round(const Formats& formats) { return build(formats, FittedMatrices(formats.size())); }
  /// Takes the steps too, if there are samples for them.
  LanguageCandidate fit(const Formats& formats);
  /// Returns the KL that each option of each matrix causes.
  std::vector<std::vector<double>> sensitivity(const std::vector<Formats>& options);
  const Quality& evaluate(LanguageCandidate& candidate, bool generates = false);

 private:
  std::vector<std::map<NodeId, NodeRule>> rules_by_file(const Mapping& mapping) const;
  bool is_vocabulary(const Matrix& matrix) const;
  std::span<const Sequence> fitting_sequences();
  FittingJob fitting_job();
  const TiedHessians& observed();
  void restart();
  void adopt(Step step, std::size_t layers);
  /// Returns about as many tokens as that many windows of text have.
  std::vector<Sequence> some_sequences(std::size_t windows) const;
  const Statistics* statistics_of(std::size_t file);
  LanguageCandidate build(const Formats& formats, FittedMatrices fitted);

  const Architecture& architecture_;
  LanguageRecipe recipe_;
  SequenceSplit& split_;
  LanguageJudge& judge_;
  Context context_;
  Products products_;
  ModelFolder rewritten_;
  /// Each says how one file was made of the user's.
  std::vector<Preparation> preparations_;
  ModelFolder prepared_;
  std::vector<RewriteEvent> changes_;
  std::vector<Matrix> matrices_;
  std::vector<StepReport> transformations_;
  /// These are made when they are first needed.
  std::optional<StagedModel> staged_;
  std::optional<TiedHessians> observed_;
  std::map<std::size_t, Statistics> statistics_;
  CacheScales cache_scales_;
};

}  // namespace bitwright
