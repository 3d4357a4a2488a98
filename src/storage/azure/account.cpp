#include "storage/azure/account.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "base/failure.hpp"
#include "storage/remote/site.hpp"

namespace headrace::storage::remote {
namespace {

constexpr std::array azures_domains = {".core.windows.net", ".core.chinacloudapi.cn",
                                       ".core.usgovcloudapi.net", ".storage.azure.net",
                                       ".fabric.microsoft.com"};

/// That of the cloud at which azure-identity signs on.
std::string domain_of_cloud() {
  const std::string authority = from_environment({"AZURE_AUTHORITY_HOST"});
  if (authority.find(".cn") != std::string::npos) return "core.chinacloudapi.cn";
  if (authority.find("microsoftonline.us") != std::string::npos) return "core.usgovcloudapi.net";
  return "core.windows.net";
}

std::string without_blanks(std::string text) {
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
  return text;
}

AzureAccount from_connection_string(const std::string& text) {
  std::map<std::string, std::string> fields;
  std::istringstream all(without_blanks(text));
  for (std::string field; std::getline(all, field, ';');) {
    if (const auto equals = field.find('='); equals != std::string::npos) {
      fields[base::normalised(field.substr(0, equals))] = field.substr(equals + 1);
    }
  }
  AzureAccount account = {fields["accountname"], fields["blobendpoint"], fields["accountkey"],
                          fields["sharedaccesssignature"]};
  if (account.name.empty() && account.endpoint.empty()) {
    base::fail("AZURE_STORAGE_CONNECTION_STRING has neither an AccountName nor a BlobEndpoint");
  }
  if (account.endpoint.empty() && !fields["endpointsuffix"].empty()) {
    const std::string& scheme = fields["defaultendpointsprotocol"];
    account.endpoint = base::format("{}://{}.blob.{}", scheme.empty() ? "https" : scheme,
                                    account.name, fields["endpointsuffix"]);
  }
  return account;
}

AzureAccount as_given() {
  if (const auto text = from_environment({"AZURE_STORAGE_CONNECTION_STRING"}); !text.empty()) {
    return from_connection_string(text);
  }
  return {from_environment({"AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"}),
          from_environment({"AZURE_STORAGE_SERVICE_ENDPOINT", "AZURE_STORAGE_ENDPOINT"}),
          without_blanks(from_environment({"AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"})),
          without_blanks(from_environment({"AZURE_STORAGE_SAS_TOKEN"}))};
}

}  // namespace

AzureAccount AzureAccount::from_variables() {
  AzureAccount account = as_given();
  const std::string& endpoint = account.endpoint;
  const auto start = endpoint.find("://");
  const auto end = endpoint.find(".blob.");
  if (account.name.empty() && start < end && end != std::string::npos) {
    account.name = endpoint.substr(start + 3, endpoint.find('.', start) - start - 3);
  }
  return account;
}

std::optional<std::string> azures_endpoint(const std::string& account) {
  if (account.find('.') == std::string::npos) {
    return base::format("https://{}.blob.{}", account, domain_of_cloud());
  }
  if (std::ranges::none_of(azures_domains,
                           [&](const char* end) { return account.ends_with(end); })) {
    return {};
  }
  // Data Lake's files are blobs too.
  std::string host = account;
  constexpr std::string_view data_lake = ".dfs.";
  if (const auto at = host.find(data_lake); at != std::string::npos) {
    host.replace(at, data_lake.size(), ".blob.");
  }
  return "https://" + host;
}

}  // namespace headrace::storage::remote
