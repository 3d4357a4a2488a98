#pragma once

#include <memory>

#include "storage/remote/call.hpp"
#include "storage/submission.hpp"

/// Serves all of the process's requests on a few threads, each of which has many in flight. One
/// thread could not keep up with a fast network, as it decrypts and copies every byte.
namespace headrace::storage::remote {

/// So few requests share a thread.
inline constexpr std::size_t light_load = 2;

/// The most requests in flight, by the `connections` setting. Each origin gets as many of them as
/// it has shown that it can use.
unsigned most_connections();

/// Into how many requests a long read of that URL is best cut, by what its server has shown.
/// Nothing until that has either served many connections at once or met a limit.
std::optional<std::size_t> width_for(std::string_view location);

/// Queues a call. If it throws, the call is left untouched.
void send(std::shared_ptr<Call> call);

/// Has `exit` run `last_requests` after `shutdown()`, while the transport still works.
void before_transport_halts(void (*last_requests)());

}  // namespace headrace::storage::remote
