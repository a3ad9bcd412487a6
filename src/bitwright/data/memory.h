/// Samples that the caller holds, or makes as they are asked for. They are fitted to the model as files are.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/core/tensor.h"
#include "bitwright/data/dataset.h"

namespace bitwright {

/// By input name, and "labels".
using Arrays = std::map<std::string, Tensor>;

/// Each item is as one file of a folder. `name` is for messages.
std::unique_ptr<Dataset> dataset_of(std::vector<Arrays> items, const Model& model, const DataOptions& options = {},
                                    Monitor& monitor = silent(), const std::string& name = "the samples");

/// Axis 0 of each array counts samples.
std::unique_ptr<Dataset> dataset_of_stack(Arrays stack, const Model& model, const DataOptions& options = {},
                                          Monitor& monitor = silent(), const std::string& name = "the samples");

/// `next` gives an item per call, on the job's thread, and nothing at the end. No item is kept.
BatchStream stream_of(std::function<std::optional<Arrays>()> next, const Model& model, const DataOptions& options = {},
                      Monitor& monitor = silent(), const std::string& name = "the samples");

/// Reads the stream to its end, into a temporary file that has no name and so cannot be left behind.
std::unique_ptr<Dataset> spool(const BatchStream& stream, Monitor& monitor = silent());

/// The contents of an .npz file that holds these tensors, as float32 unless it `keeps_types`.
std::string npz_of(const std::map<std::string, Tensor>& tensors, bool keeps_types = false);

}  // namespace bitwright
