// The addresses of Google's and Azure's stores. Nothing here makes a request.

#include <cstdlib>

#include "storage/azure/azure_site.hpp"
#include "storage/azure/shared_key.hpp"
#include "storage/gcs/gcs_site.hpp"
#include "support/testing.hpp"

namespace headrace::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): nothing else runs meanwhile
class CloudAddress : public testing::Test {
 public:
  CloudAddress() { clear(); }
  ~CloudAddress() override { clear(); }

 protected:
  static void set(const char* name, const char* value) { setenv(name, value, 1); }
  static std::string gcs(const std::string& url) {
    return storage::remote::GcsSite(url, {.anonymous = true}).url().text();
  }
  static std::string azure(const std::string& url) {
    return storage::remote::AzureSite(url, {.anonymous = true}).url().text();
  }

 private:
  static void clear() {
    for (const char* name :
         {"STORAGE_EMULATOR_HOST", "GOOGLE_CLOUD_UNIVERSE_DOMAIN", "AZURE_AUTHORITY_HOST",
          "AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT",
          "AZURE_STORAGE_SERVICE_ENDPOINT", "AZURE_STORAGE_ENDPOINT"}) {
      unsetenv(name);
    }
  }
};
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(CloudAddress, GoogleFollowsItsUniverse) {
  EXPECT_EQ(gcs("gs://b.c/a b/?"), "https://storage.googleapis.com/b.c/a%20b/%3F");
  set("GOOGLE_CLOUD_UNIVERSE_DOMAIN", "universe.invalid");
  EXPECT_EQ(gcs("gs://b/k"), "https://storage.universe.invalid/b/k");
}

TEST_F(CloudAddress, AzureFollowsTheUrl) {
  EXPECT_EQ(azure("az://c@a/k k"), "https://a.blob.core.windows.net/c/k%20k");
  EXPECT_EQ(azure("az://$web@a.dfs.core.windows.net/k"), "https://a.blob.core.windows.net/$web/k");
  EXPECT_EQ(azure("az://w@onelake.dfs.fabric.microsoft.com/k"),
            "https://onelake.blob.fabric.microsoft.com/w/k");
  EXPECT_THROW(azure("az://c/k"), InvalidArgument);
  EXPECT_THROW(azure("az://c@a.dfs.core.windows.net.invalid/k"), InvalidArgument);
  set("AZURE_AUTHORITY_HOST", "https://login.chinacloudapi.cn");
  EXPECT_EQ(azure("az://c@a/k"), "https://a.blob.core.chinacloudapi.cn/c/k");
}

TEST_F(CloudAddress, AzuresVariablesServeOnlyTheirAccount) {
  set("AZURE_STORAGE_ACCOUNT", "a");
  EXPECT_EQ(azure("az://c/k"), "https://a.blob.core.windows.net/c/k");
  for (const char* text : {"AccountName=b;EndpointSuffix=cloud.invalid",
                           "BlobEndpoint=https://b.blob.cloud.invalid/"}) {
    set("AZURE_STORAGE_CONNECTION_STRING", text);
    EXPECT_EQ(azure("az://c/k"), "https://b.blob.cloud.invalid/c/k");
    EXPECT_EQ(azure("az://c@b/k"), "https://b.blob.cloud.invalid/c/k");
    EXPECT_EQ(azure("az://c@other/k"), "https://other.blob.core.windows.net/c/k");
  }
  set("AZURE_STORAGE_CONNECTION_STRING", "nonsense");
  EXPECT_THROW(azure("az://c/k"), InvalidArgument);
}

TEST(AzureSigning, DatesAreThoseOfHttp) {
  using namespace std::chrono_literals;
  EXPECT_EQ(storage::remote::http_date(std::chrono::sys_days(1994y / 11 / 6) + 8h + 49min + 37s),
            "Sun, 06 Nov 1994 08:49:37 GMT");
}

}  // namespace
}  // namespace headrace::test
