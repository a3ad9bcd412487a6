#include "bitwright/data/state_inputs.h"

#include <re2/re2.h>

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/data/decoder.h"
#include "bitwright/graph/operators.h"

namespace bitwright {
namespace {

/// "h0", "h_in", "hn" and "new_h" all give "h".
std::string state_stem(const std::string& name) {
  static const RE2 direction("in(put)?|out(put)?|new|next|prev(ious)?|old|init(ial)?|last|final|updated|n");
  static const RE2 time_step("(h|c|.*state|.*hidden|.*cache)[0nt]");
  std::string words = lower_case(name);
  RE2::GlobalReplace(&words, "[^a-z0-9]+", " ");
  std::string stem;
  for (const std::string& word : split(words, ' ')) stem += RE2::FullMatch(word, direction) ? "" : word;
  if (RE2::FullMatch(stem, time_step)) stem.pop_back();
  return stem;
}

ValueId before_reshaping(const Model& model, ValueId id) {
  while (id != ValueId::none && model[id].producer != NodeId::none &&
         has(model[model[id].producer], Trait::type_agnostic))
    id = model[model[id].producer].input(0);
  return id;
}

/// A recurrent node's outputs 1 and 2 are what its inputs 5 and 6 take.
bool is_recurrent_pair(const Model& model, const Port& input, const Port& output) {
  const ValueId last = before_reshaping(model, output.value);
  if (last == ValueId::none || model[last].producer == NodeId::none) return false;
  const Node& node = model[model[last].producer];
  const auto slot = std::ranges::find(node.outputs, last) - node.outputs.begin();
  return has(node, Trait::recurrent) && slot > 0 && before_reshaping(model, node.input(4 + slot)) == input.value;
}

bool has_shape_of(const Port& a, const Port& b) {
  const auto alike = [](const Dim& x, const Dim& y) { return x.size == y.size; };
  return a.type.dims && b.type.dims && std::ranges::equal(*a.type.dims, *b.type.dims, alike) &&
         std::ranges::any_of(*a.type.dims, [](const Dim& dim) { return dim.size > 1; });
}

const Port& port_named(const std::vector<Port>& ports, const std::string& name, std::string_view kind) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end())
    fail("--state: the model has no {} '{}'; use one of {}", kind, name, quoted_list(transformed(ports, &Port::name)));
  return *found;
}

}  // namespace

bool could_feed(const Port& output, const Port& input) {
  const auto agree = [](const Dim& x, const Dim& y) { return !x.fixed() || !y.fixed() || x.size == y.size; };
  return is_numeric(input.type.elem) && output.type.elem == input.type.elem && output.value != input.value &&
         (!input.type.dims || !output.type.dims || std::ranges::equal(*input.type.dims, *output.type.dims, agree));
}

StateNames likely_states(const Model& model, const StateNames& given) {
  for (const auto& [input_name, output_name] : given) {
    const Port& input = port_named(model.inputs(), input_name, "input");
    const Port& output = port_named(model.outputs(), output_name, "output");
    if (!could_feed(output, input))
      fail("--state: the output '{}' is {}, and the input '{}' takes {}; name a pair of one type and shape",
           output_name, to_string(output.type), input_name, to_string(input.type));
  }
  StateNames states = given;
  const auto pair_up = [&](const auto& belong_together) {
    for (const Port& input : model.inputs()) {
      for (const Port& output : model.outputs()) {
        const bool is_free = std::ranges::count(states, output.name, &StateNames::value_type::second) == 0;
        // A decoder's cache grows, and each of its samples is a text of its own.
        if (is_free && model.inputs().size() > states.size() + 1 && !is_cache(input) && could_feed(output, input) &&
            belong_together(input, output))
          states.try_emplace(input.name, output.name);
      }
    }
  };
  pair_up([&](const Port& input, const Port& output) { return is_recurrent_pair(model, input, output); });
  const auto is_main = [&](const Port& input, const Port& output) {
    return &input == model.inputs().data() && &output == model.outputs().data();
  };
  pair_up([&](const Port& input, const Port& output) {
    const std::string stem = state_stem(input.name);
    // A denoiser's "audio_in" and "audio_out" are no state.
    const bool may_be_state = !is_main(input, output) || RE2::PartialMatch(stem, "^[hc]$|state|hidden|cache|mem");
    return may_be_state && !stem.empty() && stem == state_stem(output.name);
  });
  pair_up([&](const Port& input, const Port& output) {
    return &input != model.inputs().data() && &output != model.outputs().data() && has_shape_of(input, output);
  });
  return states;
}

Tensor initial_state(const Port& input, std::int64_t batch) {
  const Shape shape = transformed(input.type.dims.value_or(std::vector<Dim>{}),
                                  [&](const Dim& dim) { return dim.fixed() ? dim.size : batch; });
  return {input.type.elem, shape, Bytes::adopt(std::string(byte_count(input.type.elem, shape), '\0'))};
}

void feed_back(const Model& model, const StateNames& states, const std::vector<Tensor>& outputs,
               std::map<std::string, Tensor>& feeds) {
  for (const auto& [input, output] : states)
    feeds[input] = outputs.at(std::ranges::find(model.outputs(), output, &Port::name) - model.outputs().begin());
}

}  // namespace bitwright
