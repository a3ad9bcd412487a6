/// Recognizing from the graph which inputs take an output of the run before.
#pragma once

#include "bitwright/data/dataset.h"

namespace bitwright {

/// Returns true if the output has the input's element type, and nothing is known that keeps their shapes apart.
bool could_feed(const Port& output, const Port& input);

/// Pairs inputs with outputs by the recurrent node between them, by their names, or by a shape that only they have.
/// These are guesses, which hold only where the samples give no values for the input. `given` takes precedence, and
/// throws `Error` if it does not fit the model.
StateNames likely_states(const Model& model, const StateNames& given = {});

/// Returns the zeros with which a stream starts. Free dimensions are taken for the batch.
Tensor initial_state(const Port& input, std::int64_t batch);

/// Puts the outputs that are states into the inputs that take them.
void feed_back(const Model& model, const StateNames& states, const std::vector<Tensor>& outputs,
               std::map<std::string, Tensor>& feeds);

}  // namespace bitwright
