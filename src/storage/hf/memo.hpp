#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "base/fork.hpp"
#include "base/wait.hpp"
#include "storage/completion.hpp"
#include "storage/hf/hub_site.hpp"

namespace headrace::storage::hf {

/// Keeps the Hub's answers for a while, as it limits the questions. Those who want the same one at
/// the same time share a request. Failures are not kept. It has no destructor.
template <class Value>
class Memo {
 public:
  using Answer = std::shared_ptr<const Value>;
  /// Is given an answer or a failure, as a `Done` would be.
  using Reply = std::function<void(Answer, std::exception_ptr)>;
  using Fetch = void (*)(const std::shared_ptr<HubSite>& site, const Stop& stop,
                         const Reply& reply);

  constexpr Memo(Fetch fetch, base::Clock::duration life) : fetch_(fetch), life_(life) {}

  /// Replies with an answer other than `stale`. `key` says what `site` is asked.
  void get(const std::string& key, const std::shared_ptr<HubSite>& site, const Answer& stale,
           Stop stop, Reply reply) {
    std::unique_lock lock(state_->mutex);
    const std::shared_ptr<Entry> entry = find(key, site);
    if (const Answer known = entry->answer;
        known && known != stale && base::Clock::now() < entry->expiry) {
      lock.unlock();
      return reply(known, nullptr);
    }
    entry->answer.reset();
    entry->waiters.push_back({site, std::move(stop), std::move(reply)});
    if (entry->waiters.size() > 1) return;
    lock.unlock();
    ask(entry, site);
  }

 private:
  struct Waiter {
    std::shared_ptr<HubSite> site;
    Stop stop;
    Reply reply;
  };
  /// A request is in flight for as long as it has waiters.
  struct Entry {
    std::shared_ptr<const HubSite> asker;
    Answer answer = {};
    base::Clock::time_point expiry = {};
    std::vector<Waiter> waiters = {};
  };
  struct State {
    std::mutex mutex;
    std::multimap<std::string, std::shared_ptr<Entry>> entries;
    std::size_t kept_by_last_sweep = 0;
  };

  std::shared_ptr<Entry> find(const std::string& key, const std::shared_ptr<HubSite>& site) {
    auto& entries = state_->entries;
    for (auto [each, end] = entries.equal_range(key); each != end; ++each) {
      if (each->second->asker->asks_like(*site)) return each->second;
    }
    if (entries.size() > 2 * state_->kept_by_last_sweep) {
      std::erase_if(entries, [now = base::Clock::now()](const auto& each) {
        return each.second->waiters.empty() && each.second->expiry <= now;
      });
      state_->kept_by_last_sweep = entries.size();
    }
    return entries.emplace(key, std::make_shared<Entry>(Entry{site}))->second;
  }

  // The request ends as soon as any waiter stops, and begins again for the others.
  void ask(const std::shared_ptr<Entry>& entry, const std::shared_ptr<HubSite>& site) {
    const Stop stop = [this, entry] {
      const std::lock_guard lock(state_->mutex);
      return std::ranges::any_of(entry->waiters, has_stopped);
    };
    const Reply reply = std::bind_front(&Memo::settle, this, entry);
    start_or_fail([&] { fetch_(site, stop, reply); }, std::bind_front(reply, nullptr));
  }

  void settle(const std::shared_ptr<Entry>& entry, const Answer& answer,
              const std::exception_ptr& failure) {
    std::unique_lock lock(state_->mutex);
    std::vector<Waiter> ended = std::exchange(entry->waiters, {});
    if (!failure) {
      entry->answer = answer;
      entry->expiry = base::Clock::now() + life_;
    } else if (base::errno_of(failure) == ECANCELED) {
      const auto others = std::partition(ended.begin(), ended.end(), has_stopped);
      if (others != ended.begin()) {  // If none has stopped, the process is exiting.
        entry->waiters.assign(others, ended.end());
        ended.erase(others, ended.end());
      }
    }
    const auto next = entry->waiters.empty() ? nullptr : entry->waiters.front().site;
    lock.unlock();
    if (next) ask(entry, next);
    for (const Waiter& waiter : ended) waiter.reply(answer, failure);
  }

  static bool has_stopped(const Waiter& waiter) { return waiter.stop(); }

  const Fetch fetch_;
  const base::Clock::duration life_;
  base::PerProcess<State> state_;
};

}  // namespace headrace::storage::hf
