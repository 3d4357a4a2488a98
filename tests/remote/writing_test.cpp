// What writing to S3 must do: against a real server, and against one that fails.

#include "headrace/remote.hpp"
#include "remote/served.hpp"

namespace headrace::test {
namespace {

constexpr std::uint64_t kPart = 8 * kMiB;

/// MinIO, which checks every signature.
class RealStore : public testing::Test {
 protected:
  void SetUp() override { SKIP_UNLESS(server.obstacle().empty(), server.obstacle()); }

  Location at(const std::string& key = "data") const {
    return {"s3://" + prefix + key, {}, server.options()};
  }
  /// By a client that shares nothing with the library.
  std::optional<Bytes> stored(const std::string& key = "data") const {
    const std::string copy = folder.path("copy");
    const std::string arguments = R"({"name": ")" + prefix + key + R"(", "file": ")" + copy + "\"}";
    return server.call("get", arguments) == "true" ? std::optional(read_file(copy)) : std::nullopt;
  }
  void expect_stored(ByteView content, const std::string& key = "data") const {
    const auto found = stored(key);
    ASSERT_TRUE(found) << key;
    EXPECT_BYTES(found.value(), content);
  }

  const Folder folder;
  const Server& server = Server::of("s3");
  static inline unsigned cases = 0;
  const std::string prefix = "private/" + std::to_string(++cases) + "/";
};

class UploadContract : public RealStore, public testing::WithParamInterface<MemoryKind> {
 protected:
  void SetUp() override {
    NEEDS_MEMORY(GetParam());
    RealStore::SetUp();
  }
};

TEST_P(UploadContract, AnObjectOfAnySizeAppearsOnCloseAndReadsBack) {
  const Bytes source = random_bytes(2 * kPart + 2);
  const Memory memory(GetParam(), source);
  const Memory back(GetParam(), source.size());
  for (const std::uint64_t size : {0UL, 4097UL, kPart, 2 * kPart + 1}) {
    const std::string key = std::to_string(size);
    const File file = at(key).open(Mode::write);
    const Future future = file.write_async(memory.span(1, size));
    EXPECT_EQ(future.result(), size);
    EXPECT_EQ(future.report().routes.contains(Route::remote), size != 0);
    EXPECT_EQ(file.size(), size);
    EXPECT_FALSE(stored(key));
    file.close();
    expect_stored(slice(source, 1, size), key);
    EXPECT_EQ(at(key).open().read(back.span()), size);
    EXPECT_BYTES(back.bytes(0, size), slice(source, 1, size));
  }
}

TEST_P(UploadContract, OneBatchGathersShuffledPiecesOfSeveralKinds) {
  const config::Scope scope{{"staging_bytes", kSmallestBudget}};
  const Bytes content = random_bytes(2 * kPart + 12345);
  const Memory memory(GetParam(), content);
  const Memory host(MemoryKind::pageable, content);
  Batch batch;
  for (std::uint64_t end = content.size(), i = 0; end != 0; ++i) {
    const std::uint64_t size = std::min(end, i % 100 == 50 ? 5 * kMiB : 1 + i * 997 % 5000);
    end -= size;
    batch.write(at(), (i % 7 == 0 ? host : memory).span(end, size), end);
  }
  batch.write(at("small"), memory.span(3, 9)).write(at("empty"), Span());
  EXPECT_EQ(batch.submit().result(), content.size() + 9);
  expect_stored(content);
  expect_stored(slice(content, 3, 9), "small");
  expect_stored({}, "empty");
}

TEST_P(UploadContract, AStreamWritesWhatMemoryHoldsAtItsTurn) {
  SKIP_UNLESS(GetParam() != MemoryKind::pageable, "kernels cannot reach pageable memory");
  const Memory memory(GetParam(), kPart + 1);
  const Memory head(MemoryKind::pageable, filled(5, kKernelByte));
  const RawStream stream;
  const SubmitOptions in_stream = {.stream = wrap(stream)};
  const File file = at().open(Mode::write);
  slow_fill(stream.handle(), memory.data(), memory.size(), kKernelByte, 20);
  const StreamFuture first = file.write_async(memory.span(), 0, wrap(stream));
  const Future named = Batch().write(at("named"), memory.span()).submit(in_stream);
  const Future mixed = Batch()
                           .write(file, head.span(), memory.size())
                           .write(file, memory.span(0, 7), memory.size() + 5)
                           .submit(in_stream);
  slow_fill(stream.handle(), memory.data(), memory.size(), 0, 0);
  stream.synchronize();
  expect_stored(filled(memory.size(), kKernelByte), "named");
  file.close();
  expect_stored(filled(memory.size() + 12, kKernelByte));
  EXPECT_EQ(first.result() + named.result() + mixed.result(), 2 * memory.size() + 12);
}

INSTANTIATE_FOR_EVERY_KIND(UploadContract);

TEST_F(RealStore, AwkwardKeysAreSignedListedAndRemoved) {
  const Names keys = {"=", "A b+c", "a%2Fb", "dir/sub/<x>", "dir/é?#&"};
  const Memory memory(MemoryKind::pageable, random_bytes(5));
  for (const std::string& key : keys) {
    Batch().write(at(key), memory.span()).submit().result();
    expect_stored(memory.bytes(), key);
    EXPECT_TRUE(remote::exists(at(key)));
  }
  const auto listed = [&](const char* under, bool recursive) {
    Names names;
    for (const auto& [name, size, is_folder] : remote::list(at(under), recursive)) {
      EXPECT_EQ(size, is_folder ? 0U : 5U);
      names.push_back(name);
    }
    return names;
  };
  EXPECT_EQ(listed("", true), keys);
  EXPECT_EQ(listed("dir", false), (Names{"sub", "é?#&"}));
  for (int i = 0; i < 2; ++i) remote::remove(at("="));
  EXPECT_FALSE(remote::exists(at("=")));
  EXPECT_ERROR(UnsupportedOperation, remote::list("http://127.0.0.1:1/folder"), "s3://");
}

TEST_F(RealStore, AWrongSecretIsRefusedAndAWrongRegionPutRight) {
  at().open(Mode::write).close();
  RemoteOptions options = server.options();
  options.endpoint = "http://localhost:" + server.fact("port");
  options.addressing = Addressing::virtual_host;
  options.region = "eu-west-1";
  EXPECT_TRUE(remote::exists({at().name(), {}, options}));
  options.credentials = Credentials{server.fact("access_key"), "wrong"};
  EXPECT_IO_ERROR(EACCES, remote::exists({at().name(), {}, options}), "SignatureDoesNotMatch");
  options.credentials = {};
  EXPECT_IO_ERROR(EACCES, remote::exists({at().name(), {}, options}), "no credentials");
}

class Writing : public Served {
 protected:
  void expect_nothing_left() const {
    EXPECT_EQ(folder.names(), Names{});
    EXPECT_EQ(server.call("uploads"), uploads_before);
  }

  const std::string uploads_before = server.call("uploads");
  const Bytes content = random_bytes(2 * kPart + 1);
  const Memory memory = {MemoryKind::pageable, content};
};

TEST_F(Writing, OtherPatternsAreRefusedAndSpoilNothing) {
  const File file = at("s3").open(Mode::write);
  EXPECT_TRUE(file.atomic());
  file.write(memory.span(0, 10));
  EXPECT_ERROR(UnsupportedOperation, file.write(memory.span(0, 5), 11), "ascending", "is 10");
  EXPECT_ERROR(UnsupportedOperation, file.write(memory.span(0, 5), 0), "ascending");
  EXPECT_ERROR(UnsupportedOperation, file.truncate(5), "truncate");
  const Span some = memory.span(0, 5);
  EXPECT_ERROR(UnsupportedOperation, Batch().write(file, some, 10).write(file, some, 16).submit(),
               "hole");
  EXPECT_ERROR(UnsupportedOperation,
               Batch().write(file, some, 10).write(at("s3", "b"), some, 1).submit(), "/b");
  EXPECT_ERROR(UnsupportedOperation, at("s3").open(Mode::update), "mode 'w'");
  EXPECT_ERROR(UnsupportedOperation, at("http").open(Mode::write), "s3://");
  file.write(memory.span(10, 5), 10);
  file.close();
  EXPECT_ERROR(UnsupportedOperation, Batch().write(at("s3"), some).submit().result(), "truncates");
  EXPECT_BYTES(read_file(folder.path("data")), slice(content, 0, 15));
}

TEST_F(Writing, SmallWritesWaitForTheirPartsInBoundedMemory) {
  constexpr std::uint64_t kStep = kMiB + 1;
  constexpr std::uint64_t kFillsFourParts = 4 * kPart / kStep;
  constexpr std::uint64_t kWrites = 7 * kPart / kStep;
  fault("hold", R"("method": "PUT", "times": null)");
  const File file = at("s3").open(Mode::write);
  Bytes expected;
  std::vector<Future> futures;
  for (std::uint64_t i = 0; i < kWrites; ++i) {
    futures.push_back(file.write_async(memory.span(i, kStep), i * kStep));
    put(expected, i * kStep, slice(content, i, kStep));
    if (i < kFillsFourParts) futures.back().wait();
    if (i == kFillsFourParts) {
      EXPECT_EVENTUALLY(requests() == 5);
    }
  }
  EXPECT_FALSE(futures.back().wait(kMoment));
  server.call("release");
  file.close();
  EXPECT_BYTES(read_file(folder.path("data")), expected);
}

TEST_F(Writing, PassingFailuresAreRetried) {
  fault("status", R"("target": "uploads=")");
  fault("hang_up", R"("target": "partNumber=2")");
  fault("error_in_200", R"("method": "POST", "target": "uploadId")");
  EXPECT_EQ(Batch().write(at("s3"), memory.span()).submit().result(), content.size());
  EXPECT_BYTES(read_file(folder.path("data")), content);
}

TEST_F(Writing, ALostAnswerIsNeverTakenForARefusal) {
  for (const auto& [size, request] : {std::pair(1UL, R"("method": "PUT")"),
                                      {kPart, R"("method": "POST", "target": "uploadId")"}}) {
    const File file = at("s3", std::to_string(size)).open(Mode::create);
    file.write(memory.span(0, size));
    fault("lose_answer", request);
    EXPECT_IO_ERROR(EIO, file.close(), "may have been published");
  }
}

TEST_F(Writing, AFailureAnywhereAbortsAndPublishesNothing) {
  for (const auto& [kind, where] :
       {std::pair("status", R"("status": 403, "target": "partNumber=2")"),
        {"status", R"("status": 403, "target": "partNumber=3")"},
        {"error_in_200", R"("code": "AccessDenied", "method": "POST", "target": "uploadId")"}}) {
    fault(kind, where);
    const File file = at("s3").open(Mode::write);
    file.write_async(memory.span()).wait();
    EXPECT_ERROR(IoError, file.close(), "AccessDenied");
    expect_nothing_left();
    fault(kind, where);
    EXPECT_ERROR(IoError, Batch().write(at("s3"), memory.span()).submit().result(), "AccessDenied");
    expect_nothing_left();
  }
}

TEST_F(Writing, WhatIsNotClosedCleanlyIsAborted) {
  const auto begun = [&] {
    File file = at("s3").open(Mode::write);
    file.write(memory.span());
    return file;
  };
  begun().discard();
  expect_nothing_left();
  begun();
  EXPECT_EVENTUALLY(server.call("uploads") == uploads_before);

  const File file = begun();
  fault("hold", R"("method": "PUT", "times": null)");
  const Future future = file.write_async(memory.span(), content.size());
  EXPECT_FALSE(future.wait(kMoment));
  EXPECT_TRUE(future.cancel());
  EXPECT_IO_ERROR(ECANCELED, file.close(), "discarded");
  expect_nothing_left();

  const File interrupted = at("s3").open(Mode::write);
  server.call("reset");
  interrupted.write(memory.span());
  fault("hold", R"("method": "PUT")");
  expect_interrupted([] { return true; }, [&] { interrupted.close(); });
  EXPECT_EVENTUALLY(server.call("uploads") == uploads_before);
  expect_nothing_left();
}

TEST_F(Writing, AChildAbortsItsOwnUploadAtExitAndLeavesItsParentsAlone) {
  NEEDS_THREADS_AFTER_FORK();
  SKIP_UNLESS(!kSanitizer, "a leak check in the child cannot see the parent's threads");
  std::optional<File> file = at("s3").open(Mode::write);
  file->write(memory.span());
  in_forked_child([&] {
    EXPECT_ERROR(InvalidArgument, file->write(memory.span(), content.size()), "parent");
    file.reset();
    const File own = at("s3", "own").open(Mode::write);
    own.write(memory.span());
    std::exit(HasFailure() ? 1 : 0);
  });
  file->close();
  EXPECT_BYTES(read_file(folder.path("data")), content);
  EXPECT_EQ(folder.names(), Names{"data"});
  EXPECT_EQ(server.call("uploads"), uploads_before);
}

TEST_F(Writing, ModeXNeverReplacesAnObject) {
  for (const std::uint64_t size : {1UL, content.size()}) {
    const std::string name = std::to_string(size);
    const File file = at("s3", name).open(Mode::create);
    file.write(memory.span(0, size));
    folder.put(name, filled(3));
    EXPECT_IO_ERROR(EEXIST, file.close(), "publish");
    EXPECT_IO_ERROR(EEXIST, at("s3", name).open(Mode::create), "open");
    EXPECT_BYTES(read_file(folder.path(name)), filled(3));
  }
  EXPECT_EQ(server.call("uploads"), uploads_before);
}

}  // namespace
}  // namespace headrace::test
