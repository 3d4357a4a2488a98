#pragma once

#include <sys/types.h>

#include <memory>

#include "engine/request/request.hpp"
#include "engine/transfer/outcome.hpp"
#include "headrace/after.hpp"

namespace headrace::engine {

/// `stream` with its context filled in. Throws InvalidArgument if that is not the memory's.
Stream stream_for(const Request& request, const Stream& stream);

/// Puts a transfer into a stream. `bytes_done`, if any, gets the bytes moved or a negated `errno`
/// value before the stream goes on. If it throws, nothing of the transfer is left in the stream.
std::shared_ptr<Outcome> submit_to_stream(Request request, const Stream& stream, const After& after,
                                          bool allow_short,
                                          const std::shared_ptr<ssize_t>& bytes_done);

}  // namespace headrace::engine
