/// Loading a model with the shapes of its samples, for runtimes that compile it for those.
#pragma once

#include <mutex>

#include "bitwright/backend/backend.h"

namespace bitwright {

using InputShapes = std::map<std::string, Shape>;
InputShapes shapes_of(const Feeds& feeds);

/// All models of one back end share it, so that they are timed alike.
class ShapeSpecializer {
 public:
  using Compile = std::function<std::shared_ptr<Executable>(const Model&)>;

  /// Unless it `always` fixes them, samples of many shapes leave the dimensions free, as they would be deployed.
  explicit ShapeSpecializer(bool always) : always_(always) {}

  /// A model with free dimensions is compiled again for each new shape that it runs on. This must outlive it.
  std::shared_ptr<Executable> load(const Model& model, const Compile& compile) const;
  /// Returns the shapes to compile for, and none to leave them free.
  InputShapes shapes_for(const Feeds& feeds) const;
  InputShapes latest() const;

 private:
  bool always_;
  mutable std::mutex mutex_;
  mutable std::set<InputShapes> seen_;
  mutable InputShapes latest_;
};

Model with_input_shapes(Model model, const InputShapes& shapes);

}  // namespace bitwright
