#include "bitwright/options.h"

#include <fmt/format.h>

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/quant/prepare.h"
#include "bitwright/quant/rules.h"

namespace bitwright {
namespace {

bool has_precision(const Mapping& mapping) {
  if (mapping.has_global() && (!mapping.global() || mapping.global_config().precision)) return true;
  return std::ranges::any_of(mapping.configs(),
                             [](const Config& config) { return is_quantized(config.precision_or_float()); });
}

Mapping with_overrides(const QuantizeOptions& options, Monitor& monitor) {
  Mapping mapping = options.mapping;
  const Config global = mapping.global_config();
  if (options.precision && global.precision && options.precision != global.precision) {
    monitor.note(fmt::format("the precision {} overrides the config's global {}", to_string(*options.precision),
                             to_string(*global.precision)));
  }
  if (!options.precision && !options.calibrator && options.steps.empty()) return mapping;
  Config overrides{options.precision, options.calibrator};
  for (const auto& [step, on] : options.steps) overrides = overrides.with(step, on);
  if (!options.precision && !global.precision && has_precision(mapping)) overrides = overrides.over(Config::in_float());
  return mapping.set_global(overrides.over(global));
}

}  // namespace

Request::Request(const QuantizeOptions& options, Monitor& monitor)
    : mapping(with_overrides(options, monitor)),
      target(options.target),
      names_a_precision(has_precision(mapping)),
      rewrites(with_integer_io(options.rewrites, options.integer_io)) {
  if (options.integer_io && std::ranges::any_of(mapping.configs(), is_float8, &Config::precision_or_float))
    fail("--integer-io needs integer codes, and w8a8-fp8 has floats; leave out one of the two");
  target.quantize_outputs |= options.integer_io;
  target.notation.format = options.format.value_or(target.notation.format);
}

Request::Request(const Model& model, const QuantizeOptions& options, Monitor& monitor) : Request(options, monitor) {
  if (options.int8_cache)
    fail("--int8-cache is for a language model that generates; give its folder, and text as --data");
  check_rules(model, mapping, target);
  warn_of_absent_op_types(model, mapping, monitor);
}

}  // namespace bitwright
