/// The jobs on a language model, which is a folder of files and takes text or recordings; see docs/language-models.md.
#pragma once

#include "bitwright/compare.h"
#include "bitwright/onnx/model_folder.h"
#include "bitwright/tune.h"

namespace bitwright {

struct TextData {
  /// Each is a .txt or .jsonl file, or recordings for a model that hears. Either may be left out.
  Path data;
  Path eval_data;
  /// Of these, only the tokenizer and its Python count.
  DataOptions reading;

  /// Returns what an output must not overwrite.
  std::vector<Path> files() const;
};

/// Returns true if the functions below are the ones for this model and these samples. Otherwise the folder holds one
/// ordinary model, such as a text encoder.
bool is_language_job(const ModelFolder& model, const Path& data);

/// The result's `folder` is for `save_folder`, and its `model` is the decoder. It has no plan.
QuantizeResult quantize(const ModelFolder& model, const TextData& data, const QuantizeOptions& options,
                        const Context& context = {});
TuneResult tune(const ModelFolder& model, const TextData& data, const TuneOptions& options,
                const Context& context = {});

/// Judges `b` as it generates, and compares the weights of the files that both have.
CompareResult compare(const ModelFolder& a, const ModelFolder& b, const TextData& data,
                      const CompareOptions& options = {}, const Context& context = {});
/// Compares the weights of a model with those that a job made of it, for its report.
CompareResult explain(const ModelFolder& model, const QuantizeResult& result, const Context& context = {});

}  // namespace bitwright
