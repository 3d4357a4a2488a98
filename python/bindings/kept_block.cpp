// A storage frees its block by calling `deleter(context)`, and torch has no call that delays this
// without changing the storage for good. So one of those two fields is borrowed while the block is
// in use here, and then put back:
//
// - For a block of the GPU's pool, the context. `record_stream` silently passes over a block with
//   any other deleter, but does not look at the context, and a null one is never deleted.
// - For most others, the deleter. The pool of pinned memory finds a block by its context.
//
// Shared memory needs both, so its storage is made to refuse a resize meanwhile.

#include "kept_block.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "interpreter.hpp"

namespace headrace::python {

using BlockDeleter = void (*)(void*);

/// The start of a `c10::StorageImpl`. torch may change it on another thread, without the GIL.
struct StorageFields {
  const void* methods;
  std::uint64_t references;
  std::atomic<void*> data;
  std::atomic<BlockDeleter> deleter;
  std::atomic<void*> context;
  std::int8_t device_type;
  std::int64_t size;
  bool size_is_symbolic;
  std::atomic<bool> resizable;
};

/// What has been borrowed from a storage, for all who keep its block.
struct BlockClaim {
  enum class Borrowed : std::uint8_t { nothing, context, deleter, resizable };

  StorageFields* storage;
  void* data;
  BlockDeleter deleter;
  void* context;
  std::atomic<Borrowed> borrowed = Borrowed::nothing;
  bool deleted_by_torch = false;
  std::size_t keepers = 0;
};

namespace {

using Borrowed = BlockClaim::Borrowed;

constexpr std::int8_t torch_cuda_type = 1;

struct BlockClaims {
  std::mutex mutex;  ///< Never held while Python or a deleter runs.
  /// A claim outlasts its keepers if the block has gone to another storage with our deleter.
  std::unordered_map<void*, BlockClaim> by_context;
};

BlockClaims& block_claims() {
  static BlockClaims& claims = []() -> BlockClaims& {
    const auto unlock = [] { block_claims().mutex.unlock(); };
    ::pthread_atfork([] { block_claims().mutex.lock(); }, unlock, unlock);
    return *new BlockClaims;
  }();
  return claims;
}

void delete_unless_kept(void* context) {
  BlockClaims& claims = block_claims();
  std::unique_lock lock(claims.mutex);
  const auto found = claims.by_context.find(context);
  if (found == claims.by_context.end()) return;
  found->second.deleted_by_torch = true;
  if (found->second.keepers != 0) return;
  const BlockDeleter deleter = found->second.deleter;
  claims.by_context.erase(found);
  lock.unlock();
  deleter(context);
}

StorageFields& fields_of(nb::handle storage) {
  static const nb::handle cdata = intern("_cdata");
  void* fields = PyLong_AsVoidPtr(nb::getattr(storage, cdata).ptr());
  if (fields == nullptr) throw nb::python_error();
  return *static_cast<StorageFields*>(fields);
}

nb::object storage_helper(const char* name) {
  return nb::module_::import_("headrace._torch_storage").attr(name);
}

bool check_storage_layout() {
  const nb::tuple samples(storage_helper("sample_storages")());
  const StorageFields& own = fields_of(samples[0]);
  const StorageFields& foreign = fields_of(samples[1]);
  const auto fits = [](const StorageFields& fields, nb::handle storage) {
    Dl_info library;
    return reinterpret_cast<std::uintptr_t>(fields.data.load()) ==
               nb::cast<std::uintptr_t>(storage.attr("data_ptr")()) &&
           fields.size == nb::cast<std::int64_t>(storage.attr("nbytes")()) &&
           fields.device_type == 0 &&
           ::dladdr(reinterpret_cast<void*>(fields.deleter.load()), &library) != 0;
  };
  return fits(own, samples[0]) && fits(foreign, samples[1]) && own.context == own.data &&
         foreign.context != foreign.data && foreign.deleter != own.deleter && own.resizable &&
         !foreign.resizable;
}

bool storage_layout_is_known() {
  // No guarded static, as the check may give up the GIL.
  static std::optional<bool> known;
  if (!known) known = check_storage_layout();
  return *known;
}

/// torch tells by the deleter, so it is asked once for each.
bool is_in_shared_memory(nb::handle storage, BlockDeleter deleter) {
  static auto& answers = *new std::unordered_map<BlockDeleter, bool>;
  if (const auto found = answers.find(deleter); found != answers.end()) return found->second;
  const bool shared = nb::cast<bool>(storage_helper("is_in_shared_memory")(storage));
  if (fields_of(storage).deleter == deleter) answers[deleter] = shared;
  return shared;
}

bool is_pooled_on_gpu(const StorageFields& storage, const void* context) {
  return storage.device_type == torch_cuda_type && context == storage.data;
}

bool borrow_field(BlockClaim& claim, bool is_shared) {
  StorageFields& storage = *claim.storage;
  void* context = claim.context;
  BlockDeleter deleter = claim.deleter;
  if (is_shared) {
    if (storage.resizable.exchange(false)) claim.borrowed = Borrowed::resizable;
  } else if (is_pooled_on_gpu(storage, context)) {
    if (storage.context.compare_exchange_strong(context, nullptr)) {
      claim.borrowed = Borrowed::context;
    }
  } else if (storage.context == context &&
             storage.deleter.compare_exchange_strong(deleter, delete_unless_kept)) {
    claim.borrowed = Borrowed::deleter;
  }
  return claim.borrowed != Borrowed::nothing;
}

/// False if the storage no longer has the block.
bool return_field(BlockClaim& claim) {
  StorageFields& storage = *claim.storage;
  if (storage.data != claim.data) return false;
  void* none = nullptr;
  BlockDeleter ours = delete_unless_kept;
  const bool returned = claim.borrowed == Borrowed::context
                            ? storage.context.compare_exchange_strong(none, claim.context)
                            : storage.context == claim.context &&
                                  storage.deleter.compare_exchange_strong(ours, claim.deleter);
  if (returned) claim.borrowed = Borrowed::nothing;
  return returned;
}

BlockClaim* claim_block(StorageFields& storage, bool is_shared) {
  BlockClaims& claims = block_claims();
  const std::lock_guard lock(claims.mutex);
  void* const data = storage.data;
  void* const context = storage.context;
  const BlockDeleter deleter = storage.deleter;
  const auto found = claims.by_context.find(context != nullptr ? context : data);
  if (found != claims.by_context.end()) {
    BlockClaim& claim = found->second;
    if (claim.storage != &storage && deleter != delete_unless_kept) return nullptr;
    ++claim.keepers;
    return &claim;
  }
  if (context == nullptr) return nullptr;
  BlockClaim& claim =
      claims.by_context.try_emplace(context, &storage, data, deleter, context).first->second;
  if (!borrow_field(claim, is_shared)) {
    claims.by_context.erase(context);
    return nullptr;
  }
  claim.keepers = 1;
  return &claim;
}

void release_block(BlockClaim& claim, StorageFields& storage) {
  BlockClaims& claims = block_claims();
  std::unique_lock lock(claims.mutex);
  if (--claim.keepers != 0) return;
  claim.storage = &storage;  // One that had the block before may be gone.
  if (claim.borrowed == Borrowed::resizable) {
    storage.resizable = true;
    claim.borrowed = Borrowed::nothing;
  }
  const bool ours = claim.borrowed != Borrowed::nothing && !return_field(claim);
  if (ours && claim.borrowed == Borrowed::deleter && !claim.deleted_by_torch) return;
  // A storage that has wrapped the block in an owner of its own still uses it.
  const bool unused = ours && (claim.deleted_by_torch || storage.data != claim.data);
  const BlockDeleter deleter = claim.deleter;
  void* const context = claim.context;
  claims.by_context.erase(context);
  lock.unlock();
  if (unused) park_at_exit([&] { deleter(context); });
}

/// The claim that has borrowed this storage's context. Call it with the lock held.
BlockClaim* borrower_of_context(const StorageFields& storage) {
  auto& claims = block_claims().by_context;
  const auto found = claims.find(storage.data);
  const bool borrows = found != claims.end() && found->second.storage == &storage &&
                       found->second.borrowed == Borrowed::context;
  return borrows ? &found->second : nullptr;
}

void watch_hand_overs() {
  static bool watched = false;
  if (watched) return;
  storage_helper("watch_hand_overs")();
  watched = true;
}

}  // namespace

KeptBlock::KeptBlock(nb::handle storage) {
  if (!storage_layout_is_known()) return;
  StorageFields& fields = fields_of(storage);
  if (fields.device_type == torch_cuda_type) watch_hand_overs();
  claim_ = claim_block(fields, is_in_shared_memory(storage, fields.deleter));
  fields_ = &fields;
  storage_ = nb::borrow(storage);
}

KeptBlock::KeptBlock(KeptBlock&& other) noexcept
    : storage_(std::move(other.storage_)),
      fields_(other.fields_),
      claim_(std::exchange(other.claim_, nullptr)) {}

KeptBlock& KeptBlock::operator=(KeptBlock&& other) noexcept {
  std::swap(storage_, other.storage_);
  std::swap(fields_, other.fields_);
  std::swap(claim_, other.claim_);
  return *this;
}

KeptBlock::~KeptBlock() {
  if (claim_ != nullptr) release_block(*claim_, *fields_);
}

bool KeptBlock::keeps(std::uintptr_t start) const noexcept {
  const Borrowed borrowed = claim_ != nullptr ? claim_->borrowed.load() : Borrowed::nothing;
  return (borrowed == Borrowed::context || borrowed == Borrowed::deleter) &&
         reinterpret_cast<std::uintptr_t>(claim_->data) == start;
}

bool KeptBlock::is_replaced() const noexcept {
  const void* now = fields_->data;
  return now != nullptr && now != claim_->data;
}

void bind_kept_block(nb::module_& module) {
  module.def(
      "torch_block_prepare_hand_over",
      [](AnyArg storage, bool for_good) {
        StorageFields& fields = fields_of(storage);
        const std::lock_guard lock(block_claims().mutex);
        BlockClaim* claim = borrower_of_context(fields);
        if (claim == nullptr || !return_field(*claim) || !for_good) return;
        fields.deleter = delete_unless_kept;
        claim->borrowed = Borrowed::deleter;
      },
      "storage"_a, "for_good"_a,
      "Give a storage its context back. `for_good` says that the next owner only ever deletes the\n"
      "block, which can then be kept by its deleter.");
}

}  // namespace headrace::python
