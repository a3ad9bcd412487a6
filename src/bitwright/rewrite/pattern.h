/// What the rewrites' patterns are made of. Private to this folder.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/rewrite/pass.h"

namespace bitwright {

/// The standard node of that type that computes the value; none if there is none.
NodeId made_by(const Model& model, ValueId id, std::string_view op);

/// The same, if the value also has one reader and is no output, so that a rewrite may remove it.
NodeId interior(const Model& model, ValueId id, std::string_view op);
bool is_interior(const Model& model, ValueId id);

constexpr const char* has_other_readers = "a value inside the pattern has another reader";

/// A float constant with one element, which does not add axes to `other`.
std::optional<double> scalar_beside(const Model& model, ValueId constant, ValueId other);

/// operand · scale + shift, where a constant holds one of the two.
struct Affine {
  ValueId operand;
  ValueId constant;
  /// Of an Add, a Sub, a Mul or a Div, with one operand that is a float constant.
  static std::optional<Affine> of(const Model& model, const Node& node);

  /// For each of the constant's numbers. One of the two may be empty: the scales are all 1, or the shifts all 0.
  std::vector<double> scales(const Node& node, std::vector<double> numbers) const;
  std::vector<double> shifts(const Node& node, std::vector<double> numbers) const;
};

/// operand + number.
struct ScalarAdd {
  NodeId node;
  ValueId operand;
  double number;
};

/// The Add that computes an interior value, if its constant is a `scalar_beside` its operand.
std::optional<ScalarAdd> scalar_add(const Model& model, ValueId id);

/// Whether `value` is `wanted` to six digits or, if the user allows approximation, to within 1/127.
bool is_close(const Rewriter& rewriter, double value, double wanted);

/// The runtime has fused activations for these two types.
bool is_single_or_half(const Model& model, ValueId id);

/// Nothing if the model's opset has the operator.
std::optional<Decline> lacks_opset(const Model& model, std::string_view op, std::int64_t since);

/// The readers of the node's output will read `input`.
Change bypass(const Model& model, NodeId id, ValueId input);

/// The readers of `old` will read a Reshape of `input` to `shape`, which succeeds the node `predecessor`.
void replace_by_reshape(Change& change, const Model& model, ValueId old, ValueId input, const Ints& shape,
                        NodeId predecessor);

/// Whether saving would have to put an Identity back, as the output of a graph could not be `input` itself.
bool needs_own_name(const Model& model, ValueId output, ValueId input);

/// The copies that keep buffers apart are known by their names, which survive saving.
constexpr std::string_view copy_mark = "bitwright.copy";
inline bool is_marked_copy(const Node& node) { return node.is("Identity") && node.name.starts_with(copy_mark); }

/// Equal tensors have equal hashes. Little of a large one is read.
std::size_t quick_hash(const Tensor& tensor);

}  // namespace bitwright
