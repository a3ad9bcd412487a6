// The main job through the library: quantize_example MODEL SAMPLES OUT
#include <iostream>

#include "bitwright/bitwright.h"

int main(int argc, char** argv) try {
  if (argc != 4) throw bitwright::Error("usage: quantize_example MODEL SAMPLES OUT");
  const bitwright::Model model = bitwright::load_model(argv[1]);
  const auto samples = bitwright::open_dataset(argv[2], model);

  const auto result = bitwright::quantize(model, {.data = samples.get()}, {.precision = bitwright::Precision::w8a8});

  bitwright::save_model(result.model, argv[3]);
  std::cout << bitwright::to_text(result);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
