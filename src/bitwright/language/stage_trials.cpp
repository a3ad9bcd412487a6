#include "bitwright/language/stage_trials.h"

#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/core/kernels.h"
#include "bitwright/measure/task_metric.h"

namespace bitwright {
namespace {

double mean_kl(const Tensor& expected, const Tensor& actual) {
  const std::array floats{single_precision(expected), single_precision(actual)};
  const auto width = static_cast<std::size_t>(expected.shape().back());
  const std::size_t rows = expected.size() / width;
  // The first tokens have too little context to be like the others.
  const std::size_t first = rows / 8;
  double sum = 0;
  for (std::size_t row = first; row < rows; ++row)
    sum += divergence_of_logits(floats[0].values<float>().subspan(row * width, width),
                                floats[1].values<float>().subspan(row * width, width))
               .kl;
  return std::isfinite(sum) ? sum / static_cast<double>(rows - first) : lost_nats;
}

}  // namespace

StageTrials::StageTrials(const ModelStage& stage, const Model& plain, const Activations* expected,
                         const Context& context)
    : stage_(stage), expected_(expected), context_(context) {
  if (!context.engine) {
    plain_ = context.open(plain, {.keeps_memory = false});
    return;
  }
  Packer packer;
  nlohmann::json header{{"model", packer.add(Loadable::of(plain, context.runtime, {}))},
                        {"expected", nlohmann::json::array()}};
  for (std::size_t i = 0; expected && i < expected->size(); ++i)
    header["expected"].push_back(packer.add((*expected)[i].at(0)));
  workers_.emplace(context, stage_trial_service, std::move(packer), std::move(header));
}

std::vector<double> StageTrials::run(Activations& trial, const Model* changed) const {
  if (!plain_) return run_on_worker(trial, changed);
  const Session session = changed ? context_.open(*changed, {.keeps_memory = false}) : *plain_;
  std::vector<double> kls;
  for (std::size_t i = 0; i < trial.size(); ++i) {
    Frontier next = stage_.run(session, trial[i]);
    if (expected_) kls.push_back(mean_kl((*expected_)[i].at(0), next.at(0)));
    trial.set(i, expected_ ? Frontier{} : std::move(next));
  }
  return kls;
}

std::vector<double> StageTrials::run_on_worker(Activations& trial, const Model* changed) const {
  if (!workers_) return {};
  Packer packer = workers_->packer();
  nlohmann::json task{{"feeds", nlohmann::json::array()}};
  if (changed) task["model"] = packer.add(Loadable::of(*changed, context_.runtime, {}));
  for (std::size_t i = 0; i < trial.size(); ++i) {
    nlohmann::json& feeds = task["feeds"].emplace_back(nlohmann::json::object());
    for (const auto& [name, tensor] : stage_.feeds(trial[i])) feeds[name] = packer.add(tensor);
  }
  const Unpacker answer = workers_->run(packer.seal(task));
  for (std::size_t i = 0; i < trial.size(); ++i) {
    const auto outputs =
        transformed(answer["outputs"].at(i), [&](const nlohmann::json& own) { return answer.tensor(own); });
    trial.set(i, expected_ ? Frontier{} : stage_.after(trial[i], outputs));
  }
  return answer["kls"].get<std::vector<double>>();
}

Service StageTrials::serve(const Unpacker& setup, const Context& context) {
  const Session plain = context.open(setup.model(setup["model"]), {.keeps_memory = false});
  return [setup, context, plain](std::span<const Parcel>, const Parcel& parcel) {
    const Unpacker task(parcel, &setup);
    const Session session =
        task.header().contains("model") ? context.open(task.model(task["model"]), {.keeps_memory = false}) : plain;
    Packer packer;
    nlohmann::json answer{{"outputs", nlohmann::json::array()}, {"kls", nlohmann::json::array()}};
    for (std::size_t i = 0; i < task["feeds"].size(); ++i) {
      Feeds feeds;
      for (const auto& [name, tensor] : task["feeds"][i].items()) feeds[name] = task.tensor(tensor);
      std::vector<Tensor> outputs = run_on_samples(session, feeds);
      // Logits are far too large to send back.
      if (!setup["expected"].empty())
        answer["kls"].push_back(mean_kl(setup.tensor(setup["expected"].at(i)), std::exchange(outputs, {}).at(0)));
      answer["outputs"].push_back(transformed(outputs, [&](const Tensor& output) { return packer.add(output); }));
    }
    return packer.seal(answer);
  };
}

}  // namespace bitwright
