#include "bitwright/core/convert.h"
#include "support.h"

namespace bitwright {
namespace {

TEST(Session, BorrowedWeightsGiveTheSameResults) {
  const Model model = model_of(R"((float[64,64] x, float[64,64] k1, float[64,64] k2) => (float[64,64] y) {
    p = MatMul(x, k1)  a = Transpose<perm=[1,0]>(p)  b = Add(a, k2)  y = Transpose<perm=[1,0]>(b) })");
  const Session session(Runtime(), model, {.borrows_weights = true});
  EXPECT_THAT(to_vector<float>(session.run(feeds_of(model))[0]),
              testing::Pointwise(testing::FloatNear(1e-4F), results_of(model)));
}

}  // namespace
}  // namespace bitwright
