#pragma once

#include "storage/remote/site.hpp"

namespace headrace::storage::remote {

/// A path in HDFS, through its name node's REST interface.
class WebHdfsSite final : public Site {
 public:
  WebHdfsSite(const std::string& url, const RemoteOptions& given);

  Fault explain(const Response& refusal) const override;
};

}  // namespace headrace::storage::remote
