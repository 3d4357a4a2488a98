// Reads from servers that misbehave, and what remote work does to the rest of the engine.

#include <atomic>
#include <deque>

#include "remote/served.hpp"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;

class Reading : public Served {
 protected:
  static constexpr std::uint64_t kSize = 3 * kMiB + 5;

  void expect_read(const File& file, MemoryKind kind = MemoryKind::pageable) const {
    const Memory memory(kind, kSize + 1);
    EXPECT_EQ(file.read(memory.span(1, kSize - 3), 2), kSize - 3);
    EXPECT_BYTES(memory.bytes(), guarded(kSize + 1, 1, slice(content, 2, kSize - 3)));
  }

  const Bytes content = random_bytes(kSize);
  const std::string path = folder.put("data", content);
};

using ReadingInto = WithEveryKind<Reading>;

TEST_F(Reading, OpeningCostsOneRequestOrNoneAndConnectionsAreKept) {
  folder.put("small", random_bytes(10));
  for (const char* scheme : {"http", "s3", "webhdfs"}) {
    server.call("reset");
    options.size.reset();
    for (int i = 0; i < 3; ++i) EXPECT_EQ(at(scheme, "small").open().size(), 10U);
    EXPECT_EQ(server.call("connections"), "1");
    options.size = kSize;
    const File file = at(scheme).open();
    EXPECT_EQ(requests(), 3U);
    expect_read(file);
    options.size = kSize - 1;
    EXPECT_IO_ERROR(ESTALE, expect_read(at(scheme).open()), "size given");
  }
}

TEST_F(Reading, ABadAnswerGivesTheRightBytesOrAnErrorAndNeverOverruns) {
  options.attempts = 2;
  const std::map<std::string, bool> survived = {{"ignore_range", true}, {"chunked", true},
                                                {"no_length", true},    {"unknown_size", true},
                                                {"wrong_range", false}, {"short_range", false},
                                                {"cut_body", false},    {"no_content_range", false},
                                                {"long_body", false},   {"hang_up", false}};
  for (const auto& [kind, survives] : survived) {
    SCOPED_TRACE(kind);
    server.call("reset");
    const File file = at("http").open();
    fault(kind);
    if (survives) {
      expect_read(file);
      expect_read(file);
      EXPECT_EQ(file.serves_ranges(), kind != "ignore_range");
      continue;
    }
    const Memory memory(MemoryKind::pageable, 3000);
    EXPECT_IO_ERROR(EIO, file.read(memory.span(1000, 1000), 200007), "[200007, 201007)", "/data");
    EXPECT_BYTES(memory.bytes(0, 1000), filled(1000));
    EXPECT_BYTES(memory.bytes(2000, 1000), filled(1000));
  }
}

TEST_P(ReadingInto, OnlyTheBrokenRangeIsRetriedAndFromWhereItBroke) {
  options.stall_timeout = 500ms;
  for (const char* kind : {"cut_body", "stall"}) {
    const File file = at("s3").open();
    server.call("reset");
    fault(kind, R"("offset": 100)");
    expect_read(file, GetParam());
    const auto seen = server.requests();
    ASSERT_EQ(seen.size(), 5U);
    EXPECT_EQ(seen.back().first, 2 + kMiB / 2);
  }
}

TEST_F(Reading, RetriesBackOffAndEnd) {
  options.attempts = 3;
  fault("status", R"("status": 503, "times": 3)");
  EXPECT_IO_ERROR(EIO, at("http").open(), "503", "3 attempts");
  const auto seen = server.requests();
  ASSERT_EQ(seen.size(), 3U);
  EXPECT_GE(seen[1].time - seen[0].time, 0.05);
  EXPECT_GE(seen[2].time - seen[1].time, 0.1);
  EXPECT_IO_ERROR(ENOENT, at("http", "missing").open(), "404");
  fault("status", R"("status": 429, "retry_after": 86400)");
  EXPECT_IO_ERROR(EIO, at("http").open(), "429", "86400");
  EXPECT_EQ(requests(), 5U);
}

TEST_F(Reading, AChangedObjectIsAnErrorAndNotAMixture) {
  for (const auto& [scheme, quirk] : {std::pair("http", "delay"),
                                      {"http", "weak_etag"},
                                      {"s3", "ignore_conditions"},
                                      {"webhdfs", "delay"}}) {
    server.call("reset");
    fault(quirk);
    const File file = at(scheme).open();
    fault("change", R"("offset": 2000000)");
    EXPECT_IO_ERROR(ESTALE, expect_read(file), "changed");
  }
}

TEST_F(Reading, CredentialsStayAtTheirOriginAndARedirectIsRemembered) {
  options.headers = {{"X-Key", "secret"}};
  options.credentials = Credentials{"key", "secret", "token"};
  fault("redirect", R"("origin": "main", "times": null)");
  const File file = at("s3").open();
  expect_read(file);
  for (const SeenRequest& request : server.requests()) {
    for (const char* name : {"x-key", "authorization", "x-amz-security-token"}) {
      EXPECT_EQ(request.headers.contains(name), request.first == 0 && request.origin == "main");
    }
  }
  fault("status", R"("status": 403, "origin": "other")");  // The link has expired.
  expect_read(file);
}

TEST_F(Reading, CredentialsAreFetchedOnceAndAgainWhenRefusedAsExpired) {
  const auto fetches = std::make_shared<std::atomic<int>>(0);
  options.credentials = CredentialSource([fetches] {
    if (++*fetches == 3) throw std::runtime_error("the vault is shut");
    return Credentials{"key", "secret", std::to_string(*fetches)};
  });
  expect_read(at("s3").open());
  expect_read(at("s3").open());
  EXPECT_EQ(*fetches, 1);
  const std::string expired = R"("status": 400, "code": "ExpiredToken")";
  fault("status", expired);
  at("s3").open();
  EXPECT_EQ(server.requests().back().headers.at("x-amz-security-token"), "2");
  fault("status", expired);
  EXPECT_IO_ERROR(EACCES, at("s3").open(), "the vault is shut");
  expect_read(at("s3").open());
}

TEST_F(Reading, CredentialsAreRenewedAsTheyExpire) {
  const auto fetches = std::make_shared<std::atomic<int>>(0);
  options.credentials = CredentialSource([fetches] {
    return Credentials{"key", "secret", std::to_string(++*fetches),
                       std::chrono::system_clock::now() + 300ms};
  });
  at("s3").open();
  std::this_thread::sleep_for(310ms);
  at("s3").open();
  EXPECT_NE(server.requests().back().headers.at("x-amz-security-token"), "1");
}

TEST_F(Reading, ABatchOpensAndReadsFarMoreAtOnceThanThereAreThreads) {
  constexpr std::uint64_t kObjects = 60;
  const config::Scope scope{{"threads", 1U}, {"connections", 2 * kObjects}};
  const Memory memory(have_gpu() ? MemoryKind::device : MemoryKind::pageable, 300 * kObjects);
  const RangeList list{{0, 50000, 2 * kMiB}, {100, 100, 100}};
  Bytes expected;
  list.model_read(content, expected);
  Batch batch;
  for (std::uint64_t i = 0; i < kObjects; ++i) {
    batch.read_ranges(at("http", "data?" + std::to_string(i)), memory.span(300 * i, 300),
                      list.ranges());
  }
  // First the openings are held, and then the ranges, of which the two near ones are one request.
  for (const std::uint64_t passing : {0UL, kObjects}) {
    server.call("reset");
    fault("hold", R"("times": null, "skip": )" + std::to_string(passing));
    const Future future = batch.submit();
    EXPECT_EVENTUALLY(requests() == kObjects + 2 * passing);
    expect_read(File::open(path), MemoryKind::pageable);
    server.call("release");
    EXPECT_EQ(future.result(), memory.size());
    EXPECT_EQ(requests(), 3 * kObjects);
  }
  EXPECT_BYTES(memory.bytes(memory.size() - 300, 300), expected);
}

TEST_F(Reading, TheSettingLimitsTheRequestsInFlight) {
  const config::Scope scope{{"connections", 3U}, {"task_bytes", 256 * kKiB}};
  const File file = at("http").open();
  fault("delay", R"("seconds": 0.02, "times": null)");
  on_threads(2, [&](unsigned) { expect_read(file); });
  EXPECT_LE(std::stoi(server.call("most_at_once")), 3);
}

TEST_F(Reading, ManyTransfersToTheGpuShareTheSmallestBudgetWithLocalOnes) {
  NEEDS_GPU();
  const config::Scope scope{{"staging_bytes", kSmallestBudget}, {"threads", 2U}};
  const File remote = at("http").open();
  const File local = File::open(path);
  std::deque<Memory> memories;
  std::vector<Future> futures;
  for (int i = 0; i < 18; ++i) memories.emplace_back(MemoryKind::device, kSize);
  for (const Memory& memory : memories) {
    futures.push_back((futures.size() % 3 == 0 ? local : remote).read_async(memory.span()));
  }
  for (const Future& future : futures) EXPECT_EQ(future.result(), kSize);
  for (const Memory& memory : memories) EXPECT_BYTES(memory.bytes(), content);
  EXPECT_EQ(stats().staging_bytes_in_use, 0U);
  EXPECT_EVENTUALLY(stats().staging_bytes <= kSmallestBudget);
}

TEST_F(Reading, ManyConnectionsLandOddPiecesOnTheGpuAtOnce) {
  NEEDS_GPU();
  const auto list = RangeList::scattered(300, 200 * kKiB);
  const Bytes large = random_bytes(list.file_end());
  folder.put("large", large);
  Bytes expected = filled(list.span_end());
  list.model_read(large, expected);
  const File file = at("http", "large").open();
  const Memory memory(MemoryKind::device, list.span_end());
  for (const std::uint64_t budget : {kSmallestBudget, 8 * kSmallestBudget}) {
    const config::Scope scope{{"staging_bytes", budget}, {"task_bytes", 512 * kKiB}};
    memory.reset();
    const Report report = Batch().read_ranges(file, memory.span(), list.ranges()).submit().report();
    EXPECT_EQ(report.staged_bytes, list.total());
    EXPECT_BYTES(memory.bytes(), expected);
    EXPECT_EQ(stats().staging_bytes_in_use, 0U);
  }
}

TEST_F(Reading, AStalledServerHoldsNoStaging) {
  NEEDS_GPU();
  const File file = at("http").open();
  const Memory memory(MemoryKind::device, 1000);
  fault("stall");
  const Future future = file.read_async(memory.span(), kMiB);
  EXPECT_EVENTUALLY(future.progress().moved == 500 && stats().staging_bytes_in_use == 0);
  server.call("release");
  EXPECT_EQ(future.result(), memory.size());
  EXPECT_BYTES(memory.bytes(), slice(content, kMiB, memory.size()));
}

TEST_F(Reading, StagingThatCannotBePinnedStillServes) {
  NEEDS_STAND_IN();
  in_fresh_process([&] {
    const auto list = RangeList::strided(3000, 1000, 1040);
    Bytes expected;
    list.model_read(content, expected);
    const RawMemory memory(list.total());
    {
      const FailCall no_registering("cuMemHostRegister", {kCudaOutOfMemory});
      Batch batch;
      batch.read_ranges(at("http"), Span(memory.data(), list.total()), list.ranges());
      EXPECT_EQ(batch.submit().result(), list.total());
    }
    EXPECT_EQ(stats().kernel_launches, 0U);
    EXPECT_BYTES(download(memory.data(), list.total()), expected);
  });
}

TEST_F(Reading, BodiesWaitWithoutTimingOutWhileStagingIsFull) {
  NEEDS_GPU();
  const config::Scope scope{{"staging_bytes", kSmallestBudget}, {"threads", 1U}};
  const Bytes large = random_bytes(10 * kMiB + 1);
  folder.put("large", large);
  options.attempts = 1;
  options.stall_timeout = 1s;
  const Memory memory(MemoryKind::device, 2 * large.size());
  const Memory host(MemoryKind::pageable, 1);
  const RangeList twice{{0, 0}, {large.size(), large.size()}};
  Batch batch;
  batch.read_ranges(at("http", "large").open(), memory.span(), twice.ranges());
  fault("hold");
  const Future future = batch.submit();
  EXPECT_EVENTUALLY(requests() > 1);

  // The only worker is then busy, and cannot take the slots to the GPU.
  const HoldIo hold(path, Io::read);
  const Future local = File::open(path).read_async(host.span());
  EXPECT_TRUE(hold.reached());
  server.call("release");
  EXPECT_EVENTUALLY(stats().staging_bytes_in_use == 12 * kMiB);
  EXPECT_FALSE(future.wait(1.1s));
  EXPECT_EQ(stats().staging_bytes_in_use, 12 * kMiB);
  hold.release();
  EXPECT_EQ(future.result(), memory.size());
  EXPECT_BYTES(memory.bytes(0, large.size()), large);
  EXPECT_BYTES(memory.bytes(large.size(), large.size()), large);
}

TEST_P(ReadingInto, ACancelledReadEndsAndNothingArrivesAfterIt) {
  const File file = at("http").open();
  const Memory memory(GetParam(), kSize);
  fault("stall");
  const Future future = file.read_async(memory.span());
  EXPECT_EVENTUALLY(future.progress().moved >= kSize / 2);
  EXPECT_TRUE(future.cancel());
  EXPECT_ERROR(Cancelled, future.result(), "/data");
  memory.reset();
  server.call("release");
  std::this_thread::sleep_for(kMoment);
  EXPECT_BYTES(memory.bytes(), filled(kSize));
  EXPECT_EQ(stats().staging_bytes_in_use, 0U);
}

TEST_F(Reading, AFailedCopyToTheGpuFailsTheRead) {
  NEEDS_STAND_IN();
  const File file = at("http").open();
  const Memory memory(MemoryKind::device, kSize);
  const FailCall copies("cuMemcpyHtoDAsync");
  EXPECT_ERROR(CudaError, file.read(memory.span(0, 10)), "/data");
  EXPECT_EQ(stats().staging_bytes_in_use, 0U);
}

TEST_F(Reading, WaitsCanBeInterrupted) {
  const File file = at("http").open();
  const Memory memory(MemoryKind::pageable, 10);
  std::vector<std::function<void()>> calls = {[&] { at("http").open(); },
                                              [&] { file.read(memory.span(), kMiB); }};
  if (have_gpu()) {
    calls.emplace_back([&] {
      const RawStream stream;
      Batch().read(at("http"), memory.span()).submit({.stream = wrap(stream)}).wait();
    });
  }
  for (const auto& call : calls) {
    server.call("reset");
    fault("hold");
    expect_interrupted([&] { return requests() != 0; }, call);
  }
}

TEST_F(Reading, AStreamWaitsForTheServerButItsCallerDoesNot) {
  NEEDS_GPU();
  const File file = at("http").open();
  const Memory memory(MemoryKind::device, 2 * kSize);
  const RawStream stream;
  fault("hold");
  Batch batch;
  batch.read(File::open(path), memory.span(0, kSize)).read(file, memory.span(kSize, kSize));
  const Future future = batch.submit({.stream = wrap(stream)});
  EXPECT_FALSE(future.wait(kMoment) || stream.idle());
  server.call("release");
  stream.synchronize();
  EXPECT_BYTES(memory.bytes(0, kSize), content);
  EXPECT_BYTES(memory.bytes(kSize, kSize), content);
  EXPECT_EQ(future.report().routes.at(Route::remote), kSize);

  fault("status", R"("status": 403, "times": null)");
  const StreamFuture failing = file.read_async(memory.span(0, kSize), 0, wrap(stream));
  stream.synchronize();
  EXPECT_IO_ERROR(EACCES, failing.result(), "403");
  EXPECT_BYTES(memory.bytes(0, kSize), filled(kSize, 0));
}

TEST_F(Reading, AChildReadsWhatItsParentOpenedAndExitsWithRequestsInFlight) {
  NEEDS_THREADS_AFTER_FORK();
  folder.put("held", content);
  const File file = at("s3").open();
  const File held = at("http", "held").open();
  fault("stall", R"("target": "held", "times": null)");
  std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) expect_read(file);
  });
  for (int i = 0; i < 3; ++i) {
    in_forked_child([&] {
      expect_read(file);
      if (kSanitizer || HasFailure()) return;  // A leak check cannot see the parent's threads.
      const Memory memory(MemoryKind::pageable, kSize);
      const Future future = held.read_async(memory.span());
      EXPECT_EVENTUALLY(future.progress().moved != 0);
      std::exit(HasFailure() ? 1 : 0);
    });
  }
}

TEST_F(Reading, ANamedRouteIsAPromiseButTheSettingIsForPaths) {
  EXPECT_IO_ERROR(EOPNOTSUPP, Location(at("http").name(), Route::direct).open(), "direct");
  EXPECT_IO_ERROR(EOPNOTSUPP, Location(path, Route::remote).open(), "remote");
  const config::Scope scope{{"route", "direct"}};
  expect_read(at("http").open());
}

TEST_F(Reading, TlsIsVerified) {
  const Server& nginx = Server::of("nginx");
  SKIP_UNLESS(nginx.obstacle().empty(), nginx.obstacle());
  const std::string name = nginx.url("https", folder) + "/data";
  const std::string target = name.substr(name.find('/', sizeof "https://"));
  const auto open = [&](const char* port, const std::string& prefix) {
    return File::open("https://127.0.0.1:" + nginx.fact(port) + prefix + target,
                      {.remote = nginx.options()});
  };
  expect_read(open("http2_port", "/to-https"));
  EXPECT_IO_ERROR(EPROTO, File::open(name), "certificate");
  EXPECT_IO_ERROR(EPROTO, open("wrong_name_port", ""), "certificate");
  EXPECT_IO_ERROR(EPROTO, open("https_port", "/to-http"), "plain HTTP");
}

INSTANTIATE_FOR_EVERY_KIND(ReadingInto);

}  // namespace
}  // namespace headrace::test
