#include "bitwright/plan/mapping.h"

#include "support.h"

namespace bitwright {
namespace {

using testing::ElementsAre;

constexpr Config a{Precision::w8a8};
constexpr Config b{Precision::w8};
constexpr Config c{Precision::fp16};
constexpr std::optional<Config> none;

/// Each name is a Gemm's, unless its last segment is another operator.
std::vector<std::optional<Config>> configs_of(const Mapping& mapping, const std::vector<std::string>& names) {
  std::vector<Origin> nodes;
  nodes.reserve(names.size());
  for (const std::string& name : names)
    nodes.push_back({name, name.ends_with("/Relu") ? "Relu" : "Gemm", paths_from_name(name)});
  std::vector<std::optional<Config>> configs;
  for (const Match& match : mapping.resolve(nodes)) configs.push_back(match.config);
  return configs;
}

TEST(Mapping, FirstRegexWins) {
  const auto mapping = Mapping().set_regex("foo.*bar.*conv[0-9]+", a).set_regex("foo.*bar.*", b).set_regex("foo.*", c);
  EXPECT_THAT(configs_of(mapping, {"foo.bar.conv0", "foo.bar.linear", "foo.baz.relu"}), ElementsAre(a, b, c));
}

TEST(Mapping, RegexIsAnchoredOnlyAtTheStart) {
  EXPECT_THAT(configs_of(Mapping().set_regex("fc", a), {"fc2", "head.fc"}), ElementsAre(a, none));
}

TEST(Mapping, AncestorNameBeatsRegexWhichBeatsGlobal) {
  const auto mapping = Mapping().set_global(a).set_regex("enc.*conv", b).set_name("enc", c);
  EXPECT_THAT(configs_of(mapping, {"enc.b1.conv", "encoder.conv", "head"}), ElementsAre(c, b, a));
}

TEST(Mapping, OrderBeatsName) {
  const auto mapping = Mapping().set_global(a).set_name("fc2", b).set_order({"", "Gemm", 1}, none);
  EXPECT_THAT(configs_of(mapping, {"fc1", "fc2"}), ElementsAre(a, none));
}

TEST(Mapping, RegexBeatsOpTypeWhichBeatsGlobal) {
  const auto mapping = Mapping().set_regex("fc1", c).set_op_type("Gemm", b).set_global(a);
  EXPECT_THAT(configs_of(mapping, {"/fc1/Gemm", "/fc2/Gemm", "/act/Relu"}), ElementsAre(c, b, a));
}

TEST(Mapping, NearestNameWins) {
  const auto mapping = Mapping().set_name("/enc/b1/Relu", none).set_name("enc.b1", b).set_name("enc", a);
  EXPECT_THAT(configs_of(mapping, {"/enc/b1/fc/Gemm", "/enc/b1/Relu", "/enc/b2/Gemm"}), ElementsAre(b, none, a));
}

TEST(Mapping, ScopeCountsItsOwnNodesAndDirectChildren) {
  const auto mapping = Mapping().set_order({"enc", "Gemm", 1}, a);
  EXPECT_THAT(configs_of(mapping, {"/enc/Gemm", "/enc/deep/fc/Gemm", "/enc/fc/Gemm"}), ElementsAre(none, none, a));
}

TEST(Mapping, OrderRuleOnTheOwnPathWins) {
  const auto mapping = Mapping().set_order({"enc", "Gemm", 0}, a).set_order({"enc.fc", "Gemm", 0}, b);
  EXPECT_THAT(configs_of(mapping, {"/enc/fc/Gemm"}), ElementsAre(b));
}

TEST(Mapping, SettingAKeyAgainKeepsItsPosition) {
  EXPECT_THAT(configs_of(Mapping().set_regex("f", a).set_regex("fc", b).set_regex("f", c), {"fc"}), ElementsAre(c));
}

TEST(Mapping, EachPartOfAMergedNameIsAnAlias) {
  EXPECT_THAT(configs_of(Mapping().set_name("net.bn", a), {"net/conv/Conv2D;net/bn/Fused", "net/head/Op"}),
              ElementsAre(a, none));
}

TEST(Mapping, RuleThatSelectsNothingListsNearMatches) {
  EXPECT_REFUSAL(configs_of(Mapping().set_name("enc.fc3", a), {"/enc/fc1/Gemm"}),
                 "'enc.fc3' selects nothing.*'enc.fc1'");
  EXPECT_REFUSAL(configs_of(Mapping().set_name("", a), {"/Gemm"}), "selects nothing");
  EXPECT_REFUSAL(configs_of(Mapping().set_regex("fc1", a), {"/enc/fc1/Gemm"}), "from the start.*'enc.fc1'");
  EXPECT_REFUSAL(configs_of(Mapping().set_order({"", "Gemm", 2}, a), {"fc1", "fc2"}), "from 0 to 1");
  EXPECT_REFUSAL(Mapping().set_regex("fc(", a), "not a valid regular expression");
}

TEST(Paths, ComeFromTorchMetadataWhereThereIsAny) {
  EXPECT_EQ(path_from_torch_metadata("['', 'enc', 'enc.fc1', 'linear']", ""), "enc.fc1");
  EXPECT_EQ(
      path_from_torch_metadata("", ": net.Net/enc: net.Encoder/enc.fc1: torch.nn.Linear/linear: aten.linear.default"),
      "enc.fc1");
  EXPECT_EQ(path_from_torch_metadata("", ""), "");
}

constexpr std::string_view every_kind_of_rule = R"(
version: 1
global: w8a8
op_types: {Softmax: null}
regexes: {'encoder\.layer\.[0-3]\.': w8-dynamic}
names:
  head.fc: {precision: w8a8, calibrator: percentile, percentile: 99.9, per_channel: false}
  "it's: odd": {symmetric: true, reduce_range: false, input: {scale: 0.1, zero_point: 3}, output: {scale: 1e-7}}
order: [{scope: encoder, op_type: Conv, index: 0, config: null}]
)";

TEST(ConfigFile, HoldsEveryKindOfRule) {
  const Config odd{
      .symmetric = true, .reduce_range = false, .input = FixedEncoding{0.1F, 3}, .output = FixedEncoding{1e-7F}};
  EXPECT_EQ(parse_mapping(every_kind_of_rule),
            Mapping()
                .set_global(a)
                .set_op_type("Softmax", none)
                .set_regex(R"(encoder\.layer\.[0-3]\.)", Config{Precision::w8_dynamic})
                .set_name("head.fc", Config{Precision::w8a8, Calibrator::percentile, 99.9, false})
                .set_name("it's: odd", odd)
                .set_order({"encoder", "Conv", 0}, none));
}

TEST(ConfigFile, ReadsBackWhatIsPrinted) {
  const Mapping mapping = parse_mapping(every_kind_of_rule);
  EXPECT_EQ(parse_mapping(to_string(mapping)), mapping);
}

TEST(ConfigFile, IsTheSameHoweverItWasSaved) {
  const Mapping expected = Mapping().set_global(a).set_name("fc", none);
  for (const char* text : {"\xEF\xBB\xBFglobal: w8a8\r\nnames:\r\n  fc: null\r\n",
                           R"({"version": 1, "global": "w8a8", "names": {"fc": null}})",
                           "---\n# mine\nglobal: W8A8  \nnames: {fc: None}"}) {
    EXPECT_EQ(parse_mapping(text), expected) << text;
  }
}

TEST(ConfigFile, ErrorsNameWhatAnEditorLeft) {
  EXPECT_REFUSAL(parse_mapping("```yaml\nglobal: w8a8\n```"), "remove the lines");
  EXPECT_REFUSAL(parse_mapping("version: 1\rglobal: w8a8\r"), "carriage return");
  EXPECT_REFUSAL(parse_mapping("version:\u00A01\nglobal: w8a8"), "no-break space");
  EXPECT_REFUSAL(parse_mapping("// mine\n{\n  \"global\": \"w8a8\"\n}"), "comments with #");
  EXPECT_REFUSAL(parse_mapping("names:\n\tfc: w8"), "not tabs");
}

TEST(ConfigFile, ErrorsNameTheLineAndTheField) {
  EXPECT_REFUSAL(parse_mapping("global: w8a8\nname: {fc: null}"), "line 2.*'names'");
  EXPECT_REFUSAL(parse_mapping("names:\n  fc: {precision: int8}"), "line 2.*fc.*precision.*w8a8");
  EXPECT_REFUSAL(parse_mapping("names:\n  fc: w8\n  fc: null"), "line 3.*twice");
  EXPECT_REFUSAL(parse_mapping("global: {percentile: 20}"), "percentile");
  EXPECT_REFUSAL(parse_mapping("global: {input: {scale: 0}}"), "scale");
  EXPECT_REFUSAL(parse_mapping("order: [{op_type: Conv}]"), "index");
  EXPECT_REFUSAL(parse_mapping("version: 2"), "upgrade");
  EXPECT_REFUSAL(parse_mapping("global: [w8a8"), "line");
  EXPECT_REFUSAL(parse_mapping(std::string(100000, '[')), "line");
}

}  // namespace
}  // namespace bitwright
