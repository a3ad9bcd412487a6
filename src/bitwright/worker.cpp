#include "bitwright/worker.h"

#include "bitwright/observe/shards.h"
#include "bitwright/search/pipeline.h"

namespace bitwright {

Service start_service(const Parcel& setup, const Path& runtime) {
  return [setup, runtime, service = Service()](std::span<const Parcel> data, const Parcel& task) mutable {
    try {
      if (!service) {
        const Unpacker unpacked(setup);
        const auto start = unpacked["service"] == shard_service ? serve_shards : Pipeline::serve;
        service = start(unpacked, worker_context(unpacked, runtime));
      }
      return service(data, task);
    } catch (const Error& error) {
      return refusal(error);
    }
  };
}

}  // namespace bitwright
