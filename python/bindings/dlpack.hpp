#pragma once

#include <cstdint>

/// The binary layout of DLPack 1.x, declared from its specification.
namespace headrace::python::dlpack {

struct Version {
  std::uint32_t major;
  std::uint32_t minor;
};

inline constexpr Version version = {1, 1};

inline constexpr std::int32_t cpu = 1;
inline constexpr std::int32_t cuda = 2;
inline constexpr std::int32_t cuda_host = 3;
inline constexpr std::int32_t cuda_managed = 13;

struct Device {
  std::int32_t type;
  std::int32_t id;
};

inline constexpr std::uint8_t signed_code = 0;
inline constexpr std::uint8_t unsigned_code = 1;
inline constexpr std::uint8_t complex_code = 5;

struct DataType {
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes;
};

struct Tensor {
  void* data;
  Device device;
  std::int32_t ndim;
  DataType dtype;
  std::int64_t* shape;
  std::int64_t* strides;  ///< In elements. Null means row-major.
  std::uint64_t byte_offset;
};

struct Legacy {
  static constexpr const char* capsule_name = "dltensor";
  static constexpr const char* used_capsule_name = "used_dltensor";

  Tensor tensor;
  void* manager;
  void (*deleter)(Legacy*);
};

inline constexpr std::uint64_t read_only_flag = 1;
inline constexpr std::uint64_t copied_flag = 2;
inline constexpr std::uint64_t padded_flag = 4;  ///< Elements under 8 bits take a byte each.

struct Versioned {
  static constexpr const char* capsule_name = "dltensor_versioned";
  static constexpr const char* used_capsule_name = "used_dltensor_versioned";

  Version version;
  void* manager;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Tensor tensor;
};

/// What a type's `__dlpack_c_exchange_api__` points to. No function here synchronises; each returns
/// 0, or sets a Python error.
struct ExchangeApi {
  static constexpr const char* capsule_name = "dlpack_exchange_api";

  Version version;
  const ExchangeApi* older;
  void* allocate;
  int (*export_tensor)(void* object, Versioned** out);
  void* import_tensor;
  int (*borrow_tensor)(void* object, Tensor* out);  ///< May be null.
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** out);
};

// Values of the `stream` argument that are not handles.
inline constexpr std::int64_t no_stream = -1;
inline constexpr std::int64_t legacy_stream = 1;

}  // namespace headrace::python::dlpack
