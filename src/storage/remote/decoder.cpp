#include "storage/remote/decoder.hpp"

#include <array>
#include <cerrno>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "storage/remote/library.hpp"

namespace headrace::storage::remote {
namespace {

[[noreturn]] void refuse_encoding(std::string_view cause) {
  throw Fault(EIO, base::format("its Content-Encoding cannot be undone, as {}: switch 'decode' off "
                                "to get the stored bytes",
                                cause));
}

[[noreturn]] void refuse_damage() { refuse_encoding("the stored bytes are not in it, or damaged"); }

// The libraries are opened at first use, and building needs none of their headers.

class Inflater final : public Decoder {
 public:
  explicit Inflater(bool is_gzip) : is_gzip_(is_gzip) {}
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() override {
    if (stream_.state != nullptr) calls_.end(&stream_);
  }

 private:
  /// zlib's z_stream, whose size it checks.
  struct Stream {
    const std::byte* input;
    unsigned input_left;
    unsigned long input_total;
    std::byte* output;
    unsigned output_left;
    unsigned long output_total;
    const char* message;
    void* state;
    std::array<void*, 3> allocator;
    int data_type;
    std::array<unsigned long, 2> rest;
  };
  struct Calls {
    int (*start)(Stream*, int, const char*, int);
    int (*inflate)(Stream*, int);
    int (*reset)(Stream*);
    int (*end)(Stream*);

    static Calls load() {
      const Library library("its Content-Encoding needs zlib", {"libz.so.1"});
      Calls calls = {};
      library.find(calls.start, "inflateInit2_");
      library.find(calls.inflate, "inflate");
      library.find(calls.reset, "inflateReset");
      library.find(calls.end, "inflateEnd");
      return calls;
    }
  };
  static constexpr int window_bits = 15;
  static constexpr int with_gzip_header = 16;
  static constexpr int stream_end = 1;
  static constexpr int no_progress = -5;

  bool decode(Bytes& input, std::span<std::byte>& output) override {
    if (stream_.state == nullptr) {
      // Some servers leave out the zlib header that "deflate" stands for.
      const bool is_bare = (std::to_integer<unsigned>(input.front()) & 0x8FU) != 0x08;
      const int bits = is_gzip_  ? window_bits + with_gzip_header
                       : is_bare ? -window_bits
                                 : window_bits;
      if (calls_.start(&stream_, bits, "1", sizeof stream_) != 0) throw std::bad_alloc();
    }
    if (ended_ && input.empty()) return true;
    if (ended_ && (!is_gzip_ || calls_.reset(&stream_) != 0)) refuse_damage();
    stream_.input = input.data();
    stream_.input_left = static_cast<unsigned>(input.size());
    stream_.output = output.data();
    stream_.output_left = static_cast<unsigned>(output.size());
    const int result = calls_.inflate(&stream_, 0);
    if (result != 0 && result != stream_end && result != no_progress) refuse_damage();
    input = input.last(stream_.input_left);
    output = output.last(stream_.output_left);
    ended_ = result == stream_end;
    return ended_;
  }

  const Calls& calls_ = loaded(Calls::load);
  const bool is_gzip_;
  Stream stream_ = {};
  bool ended_ = false;
};

class ZstdDecoder final : public Decoder {
 public:
  ZstdDecoder() {
    if (!state_) throw std::bad_alloc();
  }

 private:
  struct Window {
    const void* data;
    std::size_t size;
    std::size_t used;
  };
  struct Calls {
    void* (*create)();
    std::size_t (*destroy)(void*);
    std::size_t (*decode)(void*, Window*, Window*);
    unsigned (*is_error)(std::size_t);

    static Calls load() {
      const Library library("its Content-Encoding needs libzstd", {"libzstd.so.1"});
      Calls calls = {};
      library.find(calls.create, "ZSTD_createDStream");
      library.find(calls.destroy, "ZSTD_freeDStream");
      library.find(calls.decode, "ZSTD_decompressStream");
      library.find(calls.is_error, "ZSTD_isError");
      return calls;
    }
  };

  bool decode(Bytes& input, std::span<std::byte>& output) override {
    if (ended_ && input.empty()) return true;
    Window from = {input.data(), input.size(), 0};
    Window to = {output.data(), output.size(), 0};
    const std::size_t result = calls_.decode(state_.get(), &to, &from);
    if (calls_.is_error(result) != 0) refuse_damage();
    input = input.subspan(from.used);
    output = output.subspan(to.used);
    ended_ = result == 0;
    return ended_;
  }

  const Calls& calls_ = loaded(Calls::load);
  const std::unique_ptr<void, std::size_t (*)(void*)> state_{calls_.create(), calls_.destroy};
  bool ended_ = false;
};

class BrotliDecoder final : public Decoder {
 public:
  BrotliDecoder() {
    if (!state_) throw std::bad_alloc();
  }

 private:
  struct Calls {
    void* (*create)(void*, void*, void*);
    void (*destroy)(void*);
    int (*decode)(void*, std::size_t*, const std::byte**, std::size_t*, std::byte**, std::size_t*);

    static Calls load() {
      const Library library("its Content-Encoding needs libbrotlidec", {"libbrotlidec.so.1"});
      Calls calls = {};
      library.find(calls.create, "BrotliDecoderCreateInstance");
      library.find(calls.destroy, "BrotliDecoderDestroyInstance");
      library.find(calls.decode, "BrotliDecoderDecompressStream");
      return calls;
    }
  };
  static constexpr int failure = 0;
  static constexpr int success = 1;

  bool decode(Bytes& input, std::span<std::byte>& output) override {
    const std::byte* from = input.data();
    std::size_t input_left = input.size();
    std::byte* to = output.data();
    std::size_t output_left = output.size();
    const int result = calls_.decode(state_.get(), &input_left, &from, &output_left, &to, nullptr);
    if (result == failure || (result == success && input_left != 0)) refuse_damage();
    input = input.last(input_left);
    output = output.last(output_left);
    return result == success;
  }

  const Calls& calls_ = loaded(Calls::load);
  const std::unique_ptr<void, void (*)(void*)> state_{calls_.create(nullptr, nullptr, nullptr),
                                                      calls_.destroy};
};

}  // namespace

std::unique_ptr<Decoder> Decoder::of(std::string_view encoding) {
  if (encoding == "gzip" || encoding == "x-gzip") return std::make_unique<Inflater>(true);
  if (encoding == "deflate") return std::make_unique<Inflater>(false);
  if (encoding == "zstd") return std::make_unique<ZstdDecoder>();
  if (encoding == "br") return std::make_unique<BrotliDecoder>();
  refuse_encoding(
      base::format("'{}' is not one of gzip, deflate, zstd and br", printable(encoding)));
}

void Decoder::add(Bytes encoded, const std::function<void(Bytes)>& take) {
  std::array<std::byte, 32 * KiB> block;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (bool may_hold_more = false; may_hold_more || !encoded.empty();) {
    std::span<std::byte> room = block;
    at_end_ = decode(encoded, room);
    may_hold_more = room.empty();
    take(Bytes(block).first(block.size() - room.size()));
  }
}

void Decoder::finish() const {
  if (!at_end_) refuse_encoding("the stored bytes are cut short");
}

}  // namespace headrace::storage::remote
