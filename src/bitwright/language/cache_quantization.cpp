#include "bitwright/language/cache_quantization.h"

#include <algorithm>
#include <mutex>

#include "bitwright/core/error.h"
#include "bitwright/core/kernels.h"
#include "bitwright/core/metrics.h"
#include "bitwright/graph/operators.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

constexpr std::size_t first_past_slot = 3;
constexpr std::size_t first_scale_slot = 12;

std::size_t port_of(const std::vector<Port>& ports, ValueId value) {
  return std::ranges::find(ports, value, &Port::value) - ports.begin();
}

std::vector<NodeId> attentions_with_caches(const Model& model) {
  std::vector<NodeId> nodes = model.nodes_of(GraphId::main);
  std::erase_if(nodes, [&](NodeId id) {
    const Node& node = model[id];
    const auto has_own_ports = [&](std::size_t side) {
      const ValueId past = node.input(first_past_slot + side);
      return port_of(model.inputs(), past) < model.inputs().size() && model[past].uses.size() == 1 &&
             is_float(model[past].type.elem) &&
             port_of(model.outputs(), node.outputs[1 + side]) < model.outputs().size() &&
             model[node.outputs[1 + side]].uses.empty();
    };
    return node.op != "GroupQueryAttention" || node.outputs.size() < 3 || !has_own_ports(0) || !has_own_ports(1);
  });
  return nodes;
}

}  // namespace

void require_quantizable_cache(const Model& model, const Architecture& architecture) {
  const auto caches = std::ranges::count_if(
      model.inputs(), [&](const Port& input) { return names_cache(architecture.usual_name(input.name)); });
  if (caches == 0 || caches != 2 * std::ssize(attentions_with_caches(model)))
    fail(
        "--int8-cache needs GroupQueryAttention to hold each cache, and in {} it does not; export the model with "
        "onnxruntime-genai, or leave the option out",
        model.source.name);
}

CacheScales calibrate_caches(const Generator& reference, std::span<const Sequence> sequences, const Context& context) {
  // A longer text turns its keys to angles that the samples have not shown.
  constexpr float headroom = 1.25F;
  CacheScales scales;
  std::mutex mutex;
  for_each_task(sequences.size(), context.workers(), "calibrating", context.monitor(), [&](std::size_t i) {
    Decoding decoding = reference.begin(sequences[i].source);
    reference.advance(decoding, sequences[i].tokens);
    const std::scoped_lock lock(mutex);
    for (const auto& [name, cache] : decoding.kept) {
      if (!names_cache(name) || cache.rank() != 4) continue;
      const Tensor channels = transposed(single_precision(cache), {0, 2, 1, 3})
                                  .reshaped({cache.shape()[2], cache.shape()[1] * cache.shape()[3]});
      const std::vector<Summary> ranges = summarize(channels.values<float>(), {channels.shape(), 1});
      std::vector<float>& own = scales.try_emplace(name, ranges.size(), least_scale).first->second;
      for (std::size_t channel = 0; channel < own.size(); ++channel)
        own[channel] =
            std::max({own[channel], -ranges[channel].min * headroom / 127, ranges[channel].max * headroom / 127});
    }
  });
  return scales;
}

void quantize_caches(Model& model, const Architecture& architecture, const CacheScales& scales) {
  for (const NodeId id : attentions_with_caches(model)) {
    Node node = model[id];
    node.inputs.resize(std::max(node.inputs.size(), first_scale_slot + 2), ValueId::none);
    node.attributes["kv_cache_bit_width"] = std::int64_t{8};
    node.attributes["k_quant_type"] = node.attributes["v_quant_type"] = std::string("PER_CHANNEL");
    for (const std::size_t side : {0, 1}) {
      const std::size_t input = port_of(model.inputs(), node.inputs[first_past_slot + side]);
      const std::size_t output = port_of(model.outputs(), node.outputs[1 + side]);
      const Port past = model.inputs()[input];
      node.inputs[first_scale_slot + side] = model.add_constant(
          GraphId::main, past.name + "_scale", Tensor::list(scales.at(architecture.usual_name(past.name))));
      model.retype_input(input, {ElemType::int8, past.type.dims});
      model.retype_output(output, {ElemType::int8, model.outputs()[output].type.dims});
      model.set_type(past.value, model.inputs()[input].type);
      model.set_type(node.outputs[1 + side], model.outputs()[output].type);
    }
    replace_node(model, id, std::move(node));
  }
}

}  // namespace bitwright
