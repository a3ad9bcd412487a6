/// Small changes to a float model, each of which stands for one rounding of a quantized one.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "bitwright/plan/plan.h"

namespace bitwright {

struct Perturbation {
  enum class Place : std::uint8_t { input, output, weights };

  Place place = Place::input;
  NodeId node = NodeId::none;
  int slot = 0;
  /// An activation is rounded to this. Without it, each batch is rounded within the range of its own values.
  std::optional<Encoding> encoding;
  /// This returns what the weights become.
  std::function<Tensor()> weights;
  /// If this is set, it changes the activation instead of a rounding. A node in a loop is called several times.
  std::function<std::optional<Tensor>(std::size_t batch, std::size_t call, const Tensor&)> edit;
};

using Perturbations = std::vector<Perturbation>;

/// Writes the perturbation into `model`, in which its node has this `id`. An edit becomes the tap of that number.
void perturb(Model& model, NodeId id, const Perturbation& perturbation, std::size_t tap);

/// Returns a perturbation of the value where it is computed, for the caller to fill in.
Perturbation at_output(const Model& model, ValueId id);

/// Returns true if the node's results are the very codes that it reads at this input.
bool passes_codes_on(const Model& model, const Plan& plan, Use use);
/// Returns true if the value's codes were all rounded earlier, and its producer only moves them.
bool is_rounded_earlier(const Model& model, const Plan& plan, ValueId id);

/// Returns the roundings that the plan gives an activation. They use `other` as their encoding, if it is given.
Perturbations activation_rounding(const Model& model, const Plan& plan, ValueId id,
                                  const std::optional<Encoding>& other = {});
/// A weight that has no quantizer is rounded to half precision.
Perturbation weight_rounding(const Model& model, const Plan& plan, Use use);
/// Returns every rounding of the plan.
Perturbations all_roundings(const Model& model, const Plan& plan);

}  // namespace bitwright
