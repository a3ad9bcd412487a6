#include "bitwright/backend/fixed_shapes.h"

#include <algorithm>
#include <deque>

namespace bitwright {
namespace {

/// Samples of one shape still come in whole batches, in a last one that is smaller, and in single rows.
constexpr std::size_t most_shapes = 3;

class Specialized : public Executable {
 public:
  Specialized(Model model, ShapeSpecializer::Compile compile, const ShapeSpecializer& specializer)
      : model_(std::move(model)), compile_(std::move(compile)), specializer_(specializer) {
    compiled_for(specializer.latest());
  }

  std::vector<Tensor> run(const Feeds& feeds) const override {
    return compiled_for(specializer_.shapes_for(feeds))->run(feeds);
  }
  double time(const Feeds& feeds) const override { return compiled_for(specializer_.shapes_for(feeds))->time(feeds); }
  Profile end_profile() const override { return newest()->end_profile(); }
  RunReport report() const override { return newest()->report(); }

 private:
  std::shared_ptr<Executable> compiled_for(const InputShapes& shapes) const {
    const std::scoped_lock lock(mutex_);
    for (const auto& [own, executable] : compiled_) {
      if (own == shapes) return executable;
    }
    auto executable = compile_(with_input_shapes(model_, shapes));
    if (compiled_.size() == most_shapes || (!compiled_.empty() && compiled_.front().first.empty()))
      compiled_.pop_front();
    return compiled_.emplace_back(shapes, std::move(executable)).second;
  }

  std::shared_ptr<Executable> newest() const {
    const std::scoped_lock lock(mutex_);
    return compiled_.back().second;
  }

  Model model_;
  ShapeSpecializer::Compile compile_;
  const ShapeSpecializer& specializer_;
  mutable std::mutex mutex_;
  mutable std::deque<std::pair<InputShapes, std::shared_ptr<Executable>>> compiled_;
};

}  // namespace

InputShapes shapes_of(const Feeds& feeds) {
  InputShapes shapes;
  for (const auto& [name, tensor] : feeds) shapes[name] = tensor.shape();
  return shapes;
}

std::shared_ptr<Executable> ShapeSpecializer::load(const Model& model, const Compile& compile) const {
  if (std::ranges::all_of(model.inputs(), [](const Port& port) { return port.type.fixed_shape().has_value(); }))
    return compile(model);
  return std::make_shared<Specialized>(model, compile, *this);
}

InputShapes ShapeSpecializer::shapes_for(const Feeds& feeds) const {
  const std::scoped_lock lock(mutex_);
  if (seen_.size() <= most_shapes) seen_.insert(shapes_of(feeds));
  return latest_ = always_ || seen_.size() <= most_shapes ? shapes_of(feeds) : InputShapes{};
}

InputShapes ShapeSpecializer::latest() const {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

Model with_input_shapes(Model model, const InputShapes& shapes) {
  for (std::size_t i = 0; i < model.inputs().size(); ++i) {
    const Port& port = model.inputs()[i];
    if (!shapes.contains(port.name) || port.type.elem == ElemType::undefined) continue;
    model.retype_input(i, {port.type.elem, transformed(shapes.at(port.name), [](auto size) { return Dim{size}; })});
    // It is no longer what its file holds.
    model.source.bytes = 0;
  }
  return model;
}

}  // namespace bitwright
