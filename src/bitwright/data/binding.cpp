#include "bitwright/data/binding.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/data/decoder.h"

namespace bitwright {
namespace {

using Form = Binding::Form;

/// Compares the shape from its axis `shape_from` with the input's from its axis `input_from`.
bool fits(const Shape& shape, const Port& input, std::size_t shape_from = 0, std::size_t input_from = 0) {
  if (!input.type.dims) return shape_from == input_from && shape.size() >= shape_from;
  const std::vector<Dim>& dims = *input.type.dims;
  if (shape.size() < shape_from || dims.size() < input_from) return false;
  return std::ranges::equal(std::span(shape).subspan(shape_from), std::span(dims).subspan(input_from),
                            [](std::int64_t extent, const Dim& dim) { return !dim.fixed() || dim.size == extent; });
}

std::optional<std::int64_t> fixed_rows(const Port& input) {
  const auto& dims = input.type.dims;
  return dims && !dims->empty() && dims->front().size > 0 ? std::optional(dims->front().size) : std::nullopt;
}

[[noreturn]] void refuse_shape(const Shape& shape, const Port& input) {
  fail(
      "the input '{}' takes {}, and its array has the shape {}; prepare the samples as the model's own pipeline does, "
      "with these axes in this order",
      input.name, to_string(input.type), to_string(shape));
}

/// Nothing for an input that follows from another.
std::optional<std::size_t> array_for(std::span<const StoredArray> arrays, std::span<const Port> inputs,
                                     std::size_t position, const StateNames& states) {
  const std::string& name = inputs[position].name;
  // numpy.savez calls an array without a name "arr_0", "arr_1" and so on.
  for (const std::string& wanted : {name, fmt::format("arr_{}", position)}) {
    const auto found = std::ranges::find(arrays, wanted, &StoredArray::name);
    if (found != arrays.end()) return found - arrays.begin();
  }
  if (position < arrays.size() && arrays[position].name.empty()) return position;
  const auto is_given_cache = [&](const Port& input) {
    return is_cache(input) && std::ranges::count(arrays, input.name, &StoredArray::name) > 0;
  };
  if (follows_from_tokens(inputs[position], inputs) && std::ranges::none_of(inputs, is_given_cache))
    return std::nullopt;
  // An array that fits no input may be this one's under a wrong name.
  const auto is_stray = [&](const StoredArray& array) {
    return !array.name.empty() && array.name != "labels" && !array.name.starts_with("arr_") &&
           std::ranges::count(inputs, array.name, &Port::name) == 0;
  };
  if (states.contains(name) && inputs[position].type.dims && !arrays.empty() && std::ranges::none_of(arrays, is_stray))
    return std::nullopt;
  std::vector<std::string> present;
  for (const StoredArray& array : arrays) {
    if (!array.name.empty()) present.push_back(array.name);
  }
  fail(
      "there is no array for the input '{}' (the named arrays are {}); give one under that name, in an .npz file or a "
      "dictionary",
      name, quoted_list(nearest(name, present, present.size())));
}

/// The form that an array must have, judged by itself.
Form form_of(const Shape& shape, const Port& input, bool stacked) {
  if (fits(shape, input)) return Form::repeated;
  if (fits(shape, input, 1, 1)) return Form::rows;
  if (fits(shape, input, 1, 0)) return Form::stack;
  // Where every extent is free, a stack of single numbers would look like one row too.
  const auto& dims = input.type.dims;
  if (dims && fits(shape, input, 0, 1) && (!stacked || shape.empty() || dims->back().fixed())) return Form::one_row;
  refuse_shape(shape, input);
}

/// The input that decides how the record is cut; none if it is one batch as it stands.
std::optional<std::size_t> leading_input(const Binding& binding, std::span<const StoredArray> arrays,
                                         std::span<const Port> inputs, bool must_cut) {
  for (const Form form : {Form::stack, Form::one_row, Form::rows}) {
    const auto found = std::ranges::find(binding.inputs, form, &Binding::Input::form);
    if (found != binding.inputs.end()) return found - binding.inputs.begin();
  }
  for (std::size_t i = 0; must_cut && i < inputs.size(); ++i) {
    const auto [array, form] = binding.inputs[i];
    if (form != Form::implied && !arrays[array].shape.empty() && !fixed_rows(inputs[i])) return i;
  }
  return std::nullopt;
}

Binding match_names(std::span<const StoredArray> arrays, std::span<const Port> inputs, bool stacked,
                    const StateNames& states) {
  Binding binding;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].type.elem == ElemType::undefined)
      fail(
          "the input '{}' is not a tensor, so no array can feed it; export it as one, or quantize the weights alone, "
          "without samples",
          inputs[i].name);
    const auto array = array_for(arrays, inputs, i, states);
    binding.inputs.push_back(array ? Binding::Input{*array, form_of(arrays[*array].shape, inputs[i], stacked)}
                                   : Binding::Input{arrays.size(), Form::implied});
  }
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (std::ranges::find(binding.inputs, i, &Binding::Input::array) != binding.inputs.end()) continue;
    if (arrays[i].name == "labels") {
      binding.labels = i;
    } else {
      binding.ignored.insert(arrays[i].name);
    }
  }
  return binding;
}

}  // namespace

Binding bind_arrays(std::span<const StoredArray> arrays, std::span<const Port> inputs, bool stacked,
                    std::optional<std::int64_t> batch_size, const StateNames& states) {
  Binding binding = match_names(arrays, inputs, stacked, states);
  const auto leader = leading_input(binding, arrays, inputs, stacked || batch_size.has_value());
  if (!leader) return binding;
  const auto [array, form] = binding.inputs[*leader];
  binding.rows = form == Form::one_row ? 1 : arrays[array].shape[0];
  if (form != Form::stack) {
    binding.fixed_batch = fixed_rows(inputs[*leader]).has_value();
    binding.rows_per_batch = fixed_rows(inputs[*leader]).value_or(batch_size.value_or(1));
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Binding::Input& input = binding.inputs[i];
    if (input.form == Form::implied) continue;
    const Shape& shape = arrays[input.array].shape;
    const bool has_the_rows =
        input.form == Form::one_row ? binding.rows == 1 : !shape.empty() && shape[0] == binding.rows;
    const bool takes_the_batch =
        input.form == Form::stack || fixed_rows(inputs[i]).value_or(binding.rows_per_batch) == binding.rows_per_batch;
    if (input.form == Form::repeated) {
      if (has_the_rows && takes_the_batch) input.form = Form::rows;
    } else if (!has_the_rows || !takes_the_batch) {
      fail(
          "the input '{}' has the shape {} and '{}' has {}, so they do not split into the same samples; give each one "
          "row per sample",
          inputs[i].name, to_string(shape), inputs[*leader].name, to_string(arrays[array].shape));
    }
  }
  return binding;
}

}  // namespace bitwright
