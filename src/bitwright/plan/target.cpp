#include "bitwright/plan/target.h"

#include <algorithm>

#include "bitwright/core/embedded.h"
#include "bitwright/core/error.h"
#include "bitwright/core/files.h"
#include "bitwright/core/text.h"

namespace bitwright {
namespace {

bool own_or(const Target& target, const std::string& op, std::optional<bool> OperatorSupport::* field, bool otherwise) {
  const auto found = target.operators.find(op);
  return found == target.operators.end() ? otherwise : (found->second.*field).value_or(otherwise);
}

}  // namespace

const OperatorSupport* Target::kernel(const std::string& op, Precision precision) const {
  const auto found = operators.find(op);
  return found != operators.end() && found->second.precisions.contains(info(precision).runs_as) ? &found->second
                                                                                                : nullptr;
}

bool Target::offers(Precision precision) const {
  return !is_quantized(precision) || std::ranges::count(precisions, precision) > 0;
}

Precision Target::first_static() const {
  return offers(Precision::w8a8) || !offers(Precision::w8a16) ? Precision::w8a8 : Precision::w8a16;
}

void Target::require(Precision precision) const {
  if (offers(precision)) return;
  const auto offered = transformed(precisions, [](Precision each) { return to_string(each); });
  fail("the target '{}' does not offer the precision {}; use one of {}", name, to_string(precision),
       quoted_list(offered));
}

Scheme Target::weights_of(const std::string& op) const {
  Scheme scheme = weights;
  scheme.symmetric = own_or(*this, op, &OperatorSupport::symmetric_weights, scheme.symmetric);
  return scheme;
}

bool Target::per_channel_for(const std::string& op) const {
  return own_or(*this, op, &OperatorSupport::per_channel, per_channel);
}

bool Target::float_bias_for(const std::string& op) const {
  return own_or(*this, op, &OperatorSupport::float_bias, float_bias);
}

std::vector<std::string> builtin_targets() {
  std::vector<std::string> names;
  for (const auto& [file, text] : builtin_target_files()) names.push_back(Path(file).stem().string());
  std::ranges::sort(names);
  return names;
}

Target load_target(std::string_view name_or_path) {
  const EmbeddedFiles builtin = builtin_target_files();
  if (const auto found = builtin.find(fmt::format("{}.yaml", name_or_path)); found != builtin.end())
    return parse_target(found->second);
  if (std::error_code ignored; !std::filesystem::exists(name_or_path, ignored)) {
    fail("the target '{}' is neither built in nor a file; use one of {}, or check the path", name_or_path,
         quoted_list(builtin_targets()));
  }
  const Bytes file = map_file(name_or_path);
  const std::string place = fmt::format("'{}'", name_or_path);
  Target target = within(place, [&] { return parse_target(file.view); });
  const auto locate = [&](RewriteName& rewrite) { rewrite.place = place + ": " + rewrite.place; };
  std::ranges::for_each(target.rewrites.enable, locate);
  std::ranges::for_each(target.rewrites.disable, locate);
  for (auto& [first, second] : target.rewrites.order) {
    locate(first);
    locate(second);
  }
  return target;
}

}  // namespace bitwright
