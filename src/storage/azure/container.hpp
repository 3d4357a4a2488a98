#pragma once

#include <memory>

#include "storage/azure/azure_site.hpp"
#include "storage/store.hpp"

namespace headrace::storage::remote {

/// Lists the folder that the site names, and waits. Data Lake accounts, and Hadoop on others, keep
/// an empty blob for each folder, which is taken for that folder.
void list_container(const std::shared_ptr<AzureSite>& site, bool recursive, const Lister& lister);

}  // namespace headrace::storage::remote
