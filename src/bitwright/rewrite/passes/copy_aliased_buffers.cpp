
#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

/// Whether the value, or a reshaped view of it, would have to lie inside another buffer too.
bool is_aliased_again(const Model& model, ValueId value, bool outputs_count) {
  for (std::vector<ValueId> views{value}; !views.empty();) {
    const Value& view = model[views.back()];
    views.pop_back();
    if (outputs_count && view.output_count > 0) return true;
    for (const Use use : view.uses) {
      const Node& reader = model[use.node];
      if (reader.is("Concat") || (reader.is("Split") && use.slot == 0)) return true;
      if (has(reader, Trait::reshapes) && use.slot == 0) views.push_back(reader.output());
    }
  }
  return false;
}

Rewrite match_copy_aliased_buffers(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  Change change(model);
  for (const ValueId output : model[id].outputs) {
    // Shape arithmetic lives in no buffer of the accelerator's.
    if (output != ValueId::none && model[output].type.elem != ElemType::int64 &&
        is_aliased_again(model, output, model[id].is("Split")))
      change.interpose(output, {.op = "Identity", .name = std::string(copy_mark)});
  }
  return change.additions().empty() ? Rewrite(no_match) : change;
}

}  // namespace

Pass copy_aliased_buffers() {
  return {.name = "copy-aliased-buffers",
          .description =
              "Copies the output of a Split or Concat where it would share a buffer with another's, or with an output",
          .run = at_each({"Split", "Concat"}, match_copy_aliased_buffers),
          .groups = {"scaled", "power-of-two"},
          .after = {"merge-reshapes", "remove-neutral-operators"}};
}

}  // namespace bitwright
