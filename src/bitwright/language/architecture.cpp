#include "bitwright/language/architecture.h"

#include <re2/re2.h>

#include <algorithm>

#include "bitwright/core/text.h"
#include "bitwright/data/decoder.h"
#include "bitwright/data/text.h"
#include "bitwright/onnx/config_file.h"

namespace bitwright {
namespace {

std::optional<std::size_t> position_named(const ModelFolder& folder, std::string_view name) {
  for (std::size_t i = 0; i < folder.files.size(); ++i) {
    if (folder.files[i].name.filename() == name) return i;
  }
  return std::nullopt;
}

std::vector<std::pair<std::string, std::string>> genai_patterns(const ConfigFile& genai) {
  std::vector<std::pair<std::string, std::string>> patterns;
  for (const char* field :
       {"/model/decoder/inputs", "/model/decoder/outputs", "/model/encoder/inputs", "/model/encoder/outputs"}) {
    const nlohmann::json names = genai.find({field});
    for (const auto& [role, pattern] : names.items()) {
      std::string cross;
      std::string kind;
      const bool is_of_cache = RE2::FullMatch(role, "(cross_)?(?:past|present)_(key_|value_)?names", &cross, &kind);
      if (pattern.is_string())
        patterns.emplace_back(pattern, is_of_cache ? fmt::format("past.{}{}", cross, kind) : role);
    }
  }
  return patterns;
}

/// Reads the tokens with which an encoder-decoder starts and ends, and those that it avoids.
void read_special_tokens(Architecture& into, const ConfigFile& config, const ConfigFile& genai, const Model& model) {
  const ConfigFile generation(model, "generation_config.json");
  const auto tokens = [&](const char* field) {
    const Ints own = generation.integers({field});
    const Ints general = config.integers({field});
    return !own.empty() ? own : !general.empty() ? general : genai.integers({(std::string("/model") + field).c_str()});
  };
  into.ends = tokens("/eos_token_id");
  if (!into.encoder) return;
  into.start = tokens("/decoder_start_token_id");
  if (into.start.empty()) into.start = tokens("/bos_token_id");
  if (into.start.empty())
    fail(
        "no config.json or generation_config.json beside {} gives its decoder_start_token_id; put the model's own "
        "there",
        model.source.name);
  into.languages = tokens("/lang_to_id");
  for (const char* field : {"/forced_bos_token_id", "/task_to_id/transcribe", "/no_timestamps_token_id"})
    std::ranges::copy(tokens(field), back_inserter(into.forced));
  into.suppressed = tokens("/suppress_tokens");
  into.suppressed_first = tokens("/begin_suppress_tokens");
}

}  // namespace

bool generates_text(const ModelFolder& folder) {
  const Model& model = folder.main();
  const auto is_past = [](const Port& input) { return names_cache(input.name); };
  const bool takes_tokens = std::ranges::count(model.inputs(), token_input, &Port::name) > 0;
  if (folder.files.size() > 1 || (takes_tokens && std::ranges::any_of(model.inputs(), is_past))) return true;
  const std::string name = folder.files.back().name.filename();
  if (!folder.is_one_file && (name.starts_with("decoder_") || name == "encoder_model.onnx")) return true;
  const std::string kinds = ConfigFile(model, "config.json").find({"/architectures"}).dump();
  return !file_beside(model, "genai_config.json").empty() ||
         (RE2::PartialMatch(kinds, "ForCausalLM|LMHeadModel") && model.outputs()[0].name == "logits");
}

Architecture::Architecture(const ModelFolder& folder) : decoder(folder.files.size() - 1) {
  const Model& model = folder.main();
  const ConfigFile config(model, "config.json");
  const ConfigFile genai(model, "genai_config.json");
  patterns_ = genai_patterns(genai);
  const auto lacks = [&](std::string_view name) {
    fail("'{}' lacks {}, which {} needs; export the model again", folder.path.string(), name, model.source.name);
  };
  encoder = genai.find({"/model/encoder/filename"}).is_string() ? 0 : position_named(folder, "encoder_model.onnx");
  if (encoder == decoder) lacks("decoder_model_merged.onnx or decoder_model.onnx");
  const auto reads_encoder = [&](const Port& input) { return input.name.find("encoder") != std::string::npos; };
  if (!encoder && std::ranges::any_of(model.inputs(), reads_encoder)) lacks("encoder_model.onnx");
  const bool is_paired = position_named(folder, "decoder_with_past_model.onnx") == decoder;
  if (is_paired && !position_named(folder, "decoder_model.onnx")) lacks("decoder_model.onnx");
  first_decoder = is_paired ? decoder - 1 : decoder;
  hears = encoder && std::ranges::any_of(folder.files[*encoder].model.inputs(), [](const Port& input) {
            return input.name == "input_features" || input.name == "audio_features";
          });

  const std::int64_t query_heads =
      config.integer({"/num_attention_heads", "/n_head", "/num_heads", "/decoder_attention_heads"}).value_or(0);
  const std::int64_t width = config.integer({"/hidden_size", "/n_embd", "/d_model"}).value_or(0);
  head_size = genai.integer({"/model/decoder/head_size"})
                  .value_or(config.integer({"/head_dim", "/d_kv"}).value_or(query_heads > 0 ? width / query_heads : 0));
  heads = genai.integer({"/model/decoder/num_key_value_heads"})
              .value_or(config.integer({"/num_key_value_heads"}).value_or(query_heads));
  most_tokens = most_tokens_of(model).value_or(INT32_MAX);
  read_special_tokens(*this, config, genai, model);
}

std::vector<std::size_t> Architecture::running() const {
  std::vector<std::size_t> files{encoder.value_or(first_decoder), first_decoder, decoder};
  files.erase(std::ranges::unique(files).begin(), files.end());
  return files;
}

std::string Architecture::usual_name(const std::string& port) const {
  for (const auto& [pattern, usual] : patterns_) {
    if (port == pattern) return usual;
    const std::size_t at = pattern.find("%d");
    if (at == std::string::npos || !port.starts_with(pattern.substr(0, at))) continue;
    const std::size_t end = std::min(port.find_first_not_of("0123456789", at), port.size());
    if (end > at && port.substr(end) == pattern.substr(at + 2)) return usual + port.substr(at, end - at);
  }
  static const RE2 cache("^(present|past)(_key_values)?");
  std::string name = port;
  RE2::Replace(&name, cache, "past");
  return name;
}

std::size_t Architecture::logits_of(const Model& model) const {
  const auto& outputs = model.outputs();
  const auto found = std::ranges::find(outputs, "logits", [&](const Port& output) { return usual_name(output.name); });
  if (found == outputs.end())
    fail(
        "{} has no output 'logits', so it cannot generate; export it with its head, or quantize the file on .npz "
        "samples",
        model.source.name);
  return found - outputs.begin();
}

}  // namespace bitwright
