/// Sparse constants, which a model carries as Constant nodes.
#pragma once

#include "bitwright/graph/model.h"

namespace bitwright {

class SparseConstant {
 public:
  /// Nothing for another node. Throws `Error` if the tensor is damaged.
  static std::optional<SparseConstant> of(const Node& node);

  ElemType type() const { return values_.type(); }
  const Shape& shape() const { return shape_; }
  std::size_t stored_bytes() const { return values_.bytes().size() + indices_.bytes().size(); }
  /// The elements must be whole bytes. Throws `Error` for an index outside the shape.
  Tensor dense() const;

 private:
  Shape shape_;
  Tensor values_;
  /// One position for each value, or one row of coordinates.
  Tensor indices_;
};

}  // namespace bitwright
