#include <algorithm>
#include <cstdlib>

#include "support/testing.hpp"

namespace headrace::test {
namespace {

std::uint64_t number(std::string_view name) { return std::get<std::uint64_t>(config::get(name)); }
std::string word(std::string_view name) { return std::get<std::string>(config::get(name)); }

class Config : public testing::Test {
 protected:
  void TearDown() override {
    for (const auto& setting : config::settings()) config::reset(setting.name);
  }
};

TEST_F(Config, Defaults) {
  EXPECT_EQ(number("threads"), 0U);
  EXPECT_EQ(number("staging_bytes"), 256 * kMiB);
  EXPECT_EQ(number("task_bytes"), 0U);
  EXPECT_EQ(word("route"), "auto");
  EXPECT_EQ(word("log_level"), "off");
}

TEST_F(Config, EverySettingIsListedWithItsVariable) {
  EXPECT_GE(config::settings().size(), 5U);
  for (const auto& [name, variable, description] : config::settings()) {
    std::string upper(name);
    std::ranges::transform(upper, upper.begin(), [](char c) { return std::toupper(c); });
    EXPECT_EQ(variable, "HEADRACE_" + upper);
    EXPECT_NE(description, "");
    EXPECT_NO_THROW(config::set(name, config::get(name)));
  }
}

TEST_F(Config, TakesAPlainIntUnlessItIsNegative) {
  config::set("threads", 8);
  EXPECT_ERROR(InvalidArgument, config::set("threads", -1), "threads", "-1");
  EXPECT_EQ(number("threads"), 8U);
  const config::Scope scope{{"threads", 0}};
  EXPECT_EQ(number("threads"), 0U);
}

TEST_F(Config, TakesNumbersSizesAndWordsInAnyCase) {
  config::set("threads", "12");
  config::set("task_bytes", "1 mib");
  config::set("route", "DiReCt");
  config::set("log_level", "ERROR");
  EXPECT_EQ(number("threads"), 12U);
  EXPECT_EQ(number("task_bytes"), kMiB);
  EXPECT_EQ(word("route"), "direct");
  EXPECT_EQ(word("log_level"), "error");
  config::reset("threads");
  EXPECT_EQ(number("threads"), 0U);
}

TEST_F(Config, TakesTheEndsOfEachRange) {
  const std::vector<config::Scope::Change> ends = {
      {"threads", 1024U},       {"threads", 0U},    {"task_bytes", 64 * kKiB},
      {"task_bytes", 4 * kMiB}, {"task_bytes", 0U}, {"staging_bytes", 32 * kMiB}};
  for (const auto& [name, value] : ends) {
    config::set(name, value);
    EXPECT_EQ(config::get(name), value) << name;
  }
}

TEST_F(Config, ABadValueNamesTheSettingAndChangesNothing) {
  const std::vector<config::Scope::Change> bad = {{"threads", 1025U},
                                                  {"threads", "-1"},
                                                  {"threads", "many"},
                                                  {"threads", "1.5"},
                                                  {"threads", ""},
                                                  {"task_bytes", 64 * kKiB - 1},
                                                  {"route", "quick"},
                                                  {"task_bytes", "4 parsecs"},
                                                  {"task_bytes", 4 * kMiB + 1},
                                                  {"route", 1U},
                                                  {"staging_bytes", 0U},
                                                  {"staging_bytes", 32 * kMiB - 1},
                                                  {"log_level", "loud"}};
  for (const config::Scope::Change& change : bad) {
    const config::Value before = config::get(change.first);
    EXPECT_ERROR(InvalidArgument, config::set(change.first, change.second), change.first);
    EXPECT_EQ(config::get(change.first), before);
  }
}

TEST_F(Config, AnUnknownNameIsRefused) {
  EXPECT_ERROR(InvalidArgument, config::get("treads"), "treads");
  EXPECT_ERROR(InvalidArgument, config::set("treads", 1U), "treads");
  EXPECT_ERROR(InvalidArgument, config::reset("treads"), "treads");
}

TEST_F(Config, ScopesNestAndPutBackWhatWasThere) {
  config::set("threads", 3U);
  {
    const config::Scope outer{{"threads", 4U}, {"route", "buffered"}, {"threads", 5U}};
    config::Scope inner{{"threads", 6U}};
    EXPECT_EQ(number("threads"), 6U);
    inner.restore();
    EXPECT_EQ(number("threads"), 5U);
  }
  EXPECT_EQ(number("threads"), 3U);
  EXPECT_EQ(word("route"), "auto");

  config::Scope{{"threads", 7U}}.keep();
  EXPECT_EQ(number("threads"), 7U);
}

TEST_F(Config, AScopeChangesAllOrNone) {
  EXPECT_ERROR(InvalidArgument, (config::Scope{{"threads", 4U}, {"route", "quick"}}), "route");
  EXPECT_EQ(number("threads"), 0U);
}

TEST_F(Config, VariablesGiveTheStartingValues) {
  in_fresh_process([] {
    setenv("HEADRACE_THREADS", "3", 1);
    setenv("HEADRACE_STAGING_BYTES", "64mIb", 1);
    setenv("HEADRACE_ROUTE", "Buffered", 1);
    setenv("HEADRACE_TASK_BYTES", "", 1);
    EXPECT_EQ(number("staging_bytes"), 64 * kMiB);
    EXPECT_EQ(word("route"), "buffered");
    EXPECT_EQ(number("task_bytes"), 0U);

    config::set("threads", 5U);
    EXPECT_EQ(number("threads"), 5U);
    config::reset("threads");
    EXPECT_EQ(number("threads"), 3U);
  });
}

TEST_F(Config, ABadVariableIsNamedUntilCodeOverridesIt) {
  in_fresh_process([] {
    setenv("HEADRACE_THREADS", "many", 1);
    const Folder folder;
    const std::string path = folder.put("data", filled(4 * kMiB));
    Bytes out(4 * kMiB);
    EXPECT_ERROR(InvalidArgument, config::get("threads"), "HEADRACE_THREADS", "many");
    EXPECT_ERROR(InvalidArgument, File::open(path).read(out), "HEADRACE_THREADS", "many");
    EXPECT_EQ(word("route"), "auto");

    const config::Scope scope{{"threads", 2U}};
    EXPECT_EQ(File::open(path).read(out), out.size());
  });
}

TEST(ParseSize, ReadsBinaryAndDecimalUnits) {
  const std::map<std::string, std::uint64_t> sizes = {{"0", 0},
                                                      {"4096", 4096},
                                                      {"7B", 7},
                                                      {"4MiB", 4 * kMiB},
                                                      {"4 mib", 4 * kMiB},
                                                      {"2k", 2048},
                                                      {"3M", 3 * kMiB},
                                                      {"1g", kGiB},
                                                      {"1T", 1024 * kGiB},
                                                      {"1.5GB", 1500000000},
                                                      {"2kB", 2000},
                                                      {"0.5KiB", 512},
                                                      {"1.001kB", 1001},
                                                      {"9007199254740993", 9007199254740993}};
  for (const auto& [text, size] : sizes) EXPECT_EQ(config::parse_size(text), size) << text;
}

TEST(ParseSize, QuotesWhatItRefuses) {
  for (const char* text : {"MiB", "-1", "4 MiBs", "4X", "1..5M", "nan", "inf", "0x10", "4M4",
                           "18446744073709551616", "17000000TiB"}) {
    EXPECT_ERROR(InvalidArgument, config::parse_size(text), text) << text;
  }
  EXPECT_ERROR(InvalidArgument, config::parse_size(""));
}

}  // namespace
}  // namespace headrace::test
