#pragma once

#include <memory>
#include <string>

#include "storage/remote/site.hpp"
#include "storage/store.hpp"

namespace headrace::storage::remote {

/// Lists by S3's ListObjectsV2, and waits. `bucket` gives the bucket's address for each request,
/// and `folder` is a key.
void list_bucket(const std::shared_ptr<Site>& site, const std::function<Url()>& bucket,
                 std::string folder, bool recursive, const Lister& lister);

/// Sends DELETE to the site's URL, and waits. An object that is missing already is no error.
void delete_object(const std::shared_ptr<Site>& site);

}  // namespace headrace::storage::remote
