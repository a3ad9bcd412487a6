#include "bitwright/language/generator.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/core/metrics.h"
#include "bitwright/data/decoder.h"

namespace bitwright {
namespace {

[[noreturn]] void refuse_input(const Model& model, const Port& input, std::string_view reason = "") {
  fail("{}: its input '{}', which takes {}, cannot be filled from text{}; quantize that file alone, on .npz samples",
       model.source.name, input.name, to_string(input.type), reason);
}

Tensor filled(const Port& input, const Shape& shape, std::int64_t value) {
  return convert({shape, Ints(element_count(shape), value)}, input.type.elem);
}

/// A cache is [batch, heads, length, head size], and some exporters leave all four free.
Tensor first_cache(const Architecture& architecture, const Model& model, const Port& input) {
  std::vector<Dim> dims = input.type.dims.value_or(std::vector<Dim>(4));
  const std::size_t rank = dims.size();
  if (rank >= 4 && !dims[rank - 2].fixed()) {
    for (const auto& [axis, size] : {std::pair{rank - 1, architecture.head_size}, {rank - 3, architecture.heads}}) {
      if (dims[axis].fixed()) continue;
      if (size <= 0)
        fail(
            "{} leaves the heads of '{}' open, and no config.json or genai_config.json beside it gives their size; put "
            "the model's own there",
            model.source.name, input.name);
      dims[axis].size = size;
    }
  }
  if (rank < 3 || std::all_of(dims.begin() + 1, dims.end(), std::mem_fn(&Dim::fixed)))
    refuse_input(model, input, ", as it is no cache that grows");
  return empty_cache({input.type.elem, dims}, 1);
}

bool has_cache(const Architecture& architecture, const Model& model) {
  return std::ranges::any_of(model.inputs(),
                             [&](const Port& input) { return names_cache(architecture.usual_name(input.name)); });
}

void keep_caches(Decoding& decoding, const Architecture& architecture, const Model& model,
                 std::span<const Tensor> outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = architecture.usual_name(model.outputs()[i].name);
    // After the first step, a merged decoder gives empty caches for the cross-attention.
    if (names_cache(name) && !(names_cross_cache(name) && decoding.kept.contains(name)))
      decoding.kept[name] = outputs[i];
  }
}

std::int64_t likeliest(const Tensor& logits, std::initializer_list<const Ints*> avoided) {
  std::vector<float> row = to_vector<float>(logits.rows(logits.shape()[0] - 1, logits.shape()[0]));
  for (const Ints* tokens : avoided) {
    for (const std::int64_t token : tokens ? *tokens : Ints{}) {
      if (token >= 0 && token < std::ssize(row)) row[token] = -INFINITY;
    }
  }
  return std::ranges::max_element(row) - row.begin();
}

}  // namespace

Feeds encoder_feeds(const Architecture& architecture, const Model& model, const Tensor& source) {
  Feeds feeds;
  for (const Port& input : model.inputs()) {
    const std::string name = architecture.usual_name(input.name);
    const bool is_source = architecture.hears ? name.ends_with("_features") : name == token_input;
    if (!is_source && (architecture.hears || (name != "attention_mask" && name != "token_type_ids")))
      refuse_input(model, input);
    feeds[input.name] =
        is_source ? convert(source, input.type.elem) : filled(input, source.shape(), name == "attention_mask" ? 1 : 0);
  }
  return feeds;
}

Decoding after_encoder(const Architecture& architecture, const Model& model, const Tensor& source,
                       std::span<const Tensor> outputs) {
  const std::int64_t length = source.shape().back();
  Decoding decoding{
      .kept = {{"encoder_hidden_states", outputs[0]}, {"encoder_attention_mask", {{1, length}, Ints(length, 1)}}}};
  keep_caches(decoding, architecture, model, outputs);
  return decoding;
}

Feeds decoder_feeds(const Architecture& architecture, const Model& model, const Decoding& decoding,
                    std::span<const std::int64_t> tokens) {
  // A model without a cache reads the whole text again.
  Ints ids = has_cache(architecture, model) ? Ints{} : decoding.tokens;
  const std::int64_t seen = std::ssize(decoding.tokens) - std::ssize(ids);
  ids.insert(ids.end(), tokens.begin(), tokens.end());
  const Shape shape{1, std::ssize(ids)};
  const auto feed = [&](const Port& input) -> Tensor {
    const std::string name = architecture.usual_name(input.name);
    if (decoding.kept.contains(name)) return convert(decoding.kept.at(name), input.type.elem);
    if (name == token_input || name == "decoder_input_ids") return convert({shape, ids}, input.type.elem);
    if (names_cache(name) && seen > 0) refuse_input(model, input, ", as no output gives it");
    if (names_cache(name)) return first_cache(architecture, model, input);
    if (is_position_input(name)) return following_tokens({name, input.value, input.type}, shape, seen);
    if (name == "token_type_ids") return filled(input, shape, 0);
    if (!name.ends_with("logits_to_keep")) refuse_input(model, input);
    return filled(input, Shape(input.type.dims ? input.type.dims->size() : 0, 1), shape[1]);
  };
  Feeds feeds;
  for (const Port& input : model.inputs()) feeds[input.name] = feed(input);
  return feeds;
}

void require_drivable(const Architecture& architecture, const ModelFolder& folder) {
  const Tensor token({1, 1}, Ints{0});
  Decoding decoding;
  if (architecture.encoder) {
    const Model& model = folder.files[*architecture.encoder].model;
    encoder_feeds(architecture, model, token);
    decoding = after_encoder(architecture, model, token, std::vector(model.outputs().size(), token));
  }
  for (const std::size_t file : {architecture.first_decoder, architecture.decoder}) {
    const Model& model = folder.files[file].model;
    decoder_feeds(architecture, model, decoding, Ints{0});
    architecture.logits_of(model);
    keep_caches(decoding, architecture, model, std::vector(model.outputs().size(), token));
    decoding.tokens = {0};
  }
}

Generator::Generator(const Architecture& architecture, ModelFolder folder, const Backend& backend,
                     const LoadOptions& options)
    : architecture_(architecture), folder_(std::move(folder)) {
  for (const std::size_t file : architecture.running())
    executables_[file] = backend.load(folder_.files[file].model, options);
}

std::vector<Tensor> Generator::run(Call call, std::vector<Call>* calls) const {
  std::vector<Tensor> outputs = executables_.at(call.file)->run(call.feeds);
  if (calls) calls->push_back(std::move(call));
  return outputs;
}

Decoding Generator::begin(const Tensor& source, std::vector<Call>* calls) const {
  Decoding decoding;
  if (const auto file = architecture_.encoder) {
    const Model& model = folder_.files[*file].model;
    decoding =
        after_encoder(architecture_, model, source, run({*file, encoder_feeds(architecture_, model, source)}, calls));
  }
  decoding.calls = calls;
  return decoding;
}

Tensor Generator::advance(Decoding& decoding, std::span<const std::int64_t> tokens) const {
  const std::size_t file = decoding.tokens.empty() ? architecture_.first_decoder : architecture_.decoder;
  const Model& model = folder_.files[file].model;
  const std::vector<Tensor> outputs =
      run({file, decoder_feeds(architecture_, model, decoding, tokens)}, decoding.calls);
  keep_caches(decoding, architecture_, model, outputs);
  decoding.tokens.insert(decoding.tokens.end(), tokens.begin(), tokens.end());
  const Tensor& logits = outputs[architecture_.logits_of(model)];
  if (!is_float(logits.type()) || logits.rank() < 2 || logits.size() == 0)
    fail("{}: its logits hold no scores for the tokens; export it with its head", model.source.name);
  const std::int64_t rows = logits.size() / logits.shape().back();
  return single_precision(logits)
      .reshaped({rows, logits.shape().back()})
      .rows(std::max<std::int64_t>(rows - std::ssize(tokens), 0), rows);
}

Ints Generator::generate(Decoding decoding, const Ints& prompt, std::int64_t most_tokens) const {
  most_tokens = std::min(most_tokens, architecture_.most_tokens - std::ssize(prompt));
  Ints generated;
  for (Ints next = prompt; std::ssize(generated) < most_tokens;) {
    const Ints* not_first = generated.empty() ? &architecture_.suppressed_first : nullptr;
    next = {generated.emplace_back(likeliest(advance(decoding, next), {&architecture_.suppressed, not_first}))};
    if (std::ranges::count(architecture_.ends, next[0]) > 0) break;
  }
  return generated;
}

double Generator::time(std::span<const Call> calls) const {
  double seconds = 0;
  for (const Call& call : calls) seconds += executables_.at(call.file)->time(call.feeds);
  return seconds;
}

}  // namespace bitwright
