#include "bitwright/core/convert.h"
#include "bitwright/quant/weights.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

/// Shaped to multiply a weight of that rank.
Tensor broadcast_scales(const Encoding& encoding, int rank) {
  Shape shape(encoding.axis ? rank - *encoding.axis : 0, 1);
  if (encoding.axis) shape[0] = std::ssize(encoding.scales);
  return {shape, encoding.scales};
}

}  // namespace

// DequantizeLinear would expand the weights on every run. Cast and Mul are folded once, when the model loads.
void write_stored_weights(Model& model, const Plan& plan, ConstantPool& constants) {
  std::map<std::tuple<ValueId, ValueId, float, ElemType>, ValueId> expanded;
  for (const Kernel& kernel : plan.kernels) {
    if (kernel.precision != Precision::w8 && kernel.precision != Precision::fp16) continue;
    for (const Weight& weight : weights_of(model, model[kernel.node])) {
      const Use use{kernel.node, weight.slot};
      const ValueId original = model[use.node].inputs[use.slot];
      const std::string& name = model[original].name;
      const Tensor& tensor = *model.constant(original);
      ValueId stored = ValueId::none;
      ValueId scales = ValueId::none;
      float zero = 0;
      if (kernel.precision == Precision::fp16) {
        stored = constants.add(name + "_half", convert(tensor, ElemType::float16));
      } else {
        const Encoding& encoding = plan[plan.uses.at(use)].encoding;
        stored = constants.add(name + "_q", encode(tensor, encoding));
        scales = constants.add(name + "_scale", broadcast_scales(encoding, tensor.rank()));
        zero = static_cast<float>(encoding.zero_point);
      }
      const auto [known, is_new] = expanded.try_emplace({stored, scales, zero, tensor.type()});
      if (is_new) {
        Cursor cursor = Cursor::after_definition(model, stored);
        if (zero != 0) {
          const ValueId offset = constants.add("zero_point", Tensor::scalar(zero));
          stored =
              cursor.add("Sub", {cursor.cast(stored, ElemType::float32), offset}, name + "_centred", ElemType::float32);
        }
        if (scales != ValueId::none)
          stored = cursor.add("Mul", {cursor.cast(stored, ElemType::float32), scales}, name, ElemType::float32);
        known->second = cursor.cast(stored, tensor.type());
      }
      model.set_input(use, known->second);
    }
  }
}

}  // namespace bitwright
