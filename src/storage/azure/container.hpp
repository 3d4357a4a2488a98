#pragma once

#include <memory>

#include "storage/azure/azure_site.hpp"
#include "storage/store.hpp"

/// Data Lake accounts, and Hadoop on others, keep an empty blob for each folder. These calls take
/// it for that folder. Both wait.
namespace headrace::storage::remote {

/// Lists the folder that the site names.
void list_container(const std::shared_ptr<AzureSite>& site, bool recursive, const Lister& lister);

/// For a blob that exists.
bool stands_for_folder(const std::shared_ptr<AzureSite>& site);

}  // namespace headrace::storage::remote
