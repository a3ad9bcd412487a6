/// Publishing how a model's integer inputs and outputs are encoded.
#pragma once

#include "bitwright/graph/model.h"
#include "bitwright/plan/plan.h"
#include "bitwright/plan/port_encodings.h"

namespace bitwright {

/// Throws `Error` if the model's table is damaged.
PortEncodings published_ports(const Model& model);

/// `model` is what lowering made of `planned`.
void publish_integer_ports(Model& model, const Plan& plan, const Model& planned);

/// The model with a Q after each published input and a DQ before each such output, so that it takes and returns what
/// its float `original` does. Ports that are integers there too stay. Throws `Error` if the table is damaged.
[[nodiscard]] Model with_float_ports(Model model, const Model& original);

}  // namespace bitwright
