#include "bitwright/worker.h"

#include "bitwright/language/stage_trials.h"
#include "bitwright/measure/partitioned_model.h"
#include "bitwright/observe/shards.h"

namespace bitwright {

Service start_service(const Parcel& setup, const Path& runtime) {
  return [setup, runtime, service = Service()](std::span<const Parcel> data, const Parcel& task) mutable {
    try {
      if (!service) {
        const Unpacker unpacked(setup);
        const auto start = unpacked["service"] == shard_service         ? serve_shards
                           : unpacked["service"] == stage_trial_service ? StageTrials::serve
                                                                        : PartitionedModel::serve;
        service = start(unpacked, worker_context(unpacked, runtime));
      }
      return service(data, task);
    } catch (const Error& error) {
      return refusal(error);
    }
  };
}

}  // namespace bitwright
