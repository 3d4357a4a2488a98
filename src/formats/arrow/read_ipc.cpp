#include <algorithm>
#include <deque>
#include <numeric>

#include "base/failure.hpp"
#include "engine/file_access.hpp"
#include "formats/arrow/image.hpp"
#include "formats/arrow/import.hpp"
#include "formats/arrow/relocation.hpp"
#include "formats/arrow/validator.hpp"
#include "headrace/arrow_ipc.hpp"

namespace headrace::arrow_ipc {
namespace {

using columnar::Access;
using columnar::IpcImage;
using columnar::IpcSource;
using columnar::Need;
using columnar::Node;

/// What Arrow decodes waits in host memory until there is this much.
constexpr std::uint64_t most_decoded = 256 * MiB;

/// The columns that are wanted, as indices of the file's.
struct Selection {
  Schema schema;
  std::vector<int> exported;  ///< In the order wanted.
  std::vector<int> included;  ///< Ascending, and each once.
};

Schema schema_of(Reader& reader) {
  columnar::Owned<ArrowSchema> exported;
  reader.schema(&exported.value);
  return Schema::from_arrow(&exported.value);
}

Selection select(const Schema& schema, const std::optional<std::vector<std::string>>& names) {
  const columnar::Field& all = *Access::root(schema);
  std::vector<int> exported;
  if (!names) {
    exported.resize(all.children.size());
    std::iota(exported.begin(), exported.end(), 0);
    return {schema, exported, exported};
  }
  columnar::Field chosen = all;
  chosen.children.clear();
  for (const std::string& name : *names) {
    const std::size_t index = columnar::find_column(schema, name);
    exported.push_back(static_cast<int>(index));
    chosen.children.push_back(all.children[index]);
  }
  std::vector<int> included = exported;
  std::sort(included.begin(), included.end());
  included.erase(std::unique(included.begin(), included.end()), included.end());
  // To Arrow, no columns means all.
  if (included.empty() && !all.children.empty()) included.push_back(0);
  return {Access::schema(std::move(chosen)), std::move(exported), std::move(included)};
}

/// None if Arrow turns out to read more than `need`.
std::optional<Table> read_table(const IpcSource& source, const columnar::Outline& outline,
                                Need need, const OpenReader& open, const ReadOptions& options) {
  IpcImage image(source, outline);
  if (image.is_encoded()) need = Need::all;
  Input input = {image.bytes().as_read_only(), source.file(), source.is_stream()};
  std::unique_ptr<Reader> reader = open(input);
  const Schema all = schema_of(*reader);
  const auto [schema, exported, included] = select(all, options.columns);
  image.plan(*Access::root(all), included, exported, need);

  // Told to skip columns, Arrow's file reader copies the others, which pays only if it decodes.
  std::vector<int> columns = exported;
  if (need == Need::all && included.size() < Access::root(all)->children.size()) {
    input.included_fields = included;
    reader = open(input);
    for (int& column : columns) {
      column = static_cast<int>(std::ranges::lower_bound(included, column) - included.begin());
    }
  }

  const ArrowOptions destination = {options.device, options.allocator};
  const bool downloaded = source.download().size() > 0;
  columnar::Relocation relocation(image.origin(),
                                  downloaded ? std::nullopt : std::optional(source.file()));
  std::deque<Node> moving;
  for (;;) {
    image.prepare();
    columnar::Owned<ArrowArray> array;
    if (!reader->next(columns, &array.value)) break;
    Node& root = moving.emplace_back(
        columnar::Import(schema, &array.value, {input.bytes, input.bytes}).finish());
    if (!image.adopt(root)) return std::nullopt;
    relocation.add(root);
    if (relocation.waiting() >= most_decoded) relocation.run(destination);
  }
  if (!image.is_exhausted()) base::fail("Arrow's reader ended before its last batch");
  const Place place = relocation.run(destination);
  std::vector<Node> roots(std::move_iterator(moving.begin()), std::move_iterator(moving.end()));
  if (columnar::on_host(place.kind)) columnar::validate(schema, roots);
  return Access::table(schema, std::move(roots), place);
}

Table read_table(const IpcSource& source, const OpenReader& open, const ReadOptions& options) {
  const columnar::Outline outline = columnar::Outline::read(source);
  if (auto table = read_table(source, outline, Need::ends, open, options)) return *std::move(table);
  return read_table(source, outline, Need::all, open, options).value();
}

}  // namespace

Table read_ipc(const Location& location, const OpenReader& open, const ReadOptions& options) {
  const File file = location.open();
  engine::require_readable(file);
  const auto exact = options.columns ? engine::without_read_ahead(file) : nullptr;
  const FileStamp stamp = file.stamp();
  // A change to the file is the real cause of whatever else seems wrong with it.
  try {
    Table table = read_table({file, stamp.size, options.columns.has_value()}, open, options);
    file.require_unchanged(stamp);
    return table;
  } catch (const InvalidArgument& error) {
    file.require_unchanged(stamp);
    base::fail("cannot read '{}' as Arrow IPC: {}", file.location(), error.what());
  } catch (const EndOfFile&) {
    file.require_unchanged(stamp);
    throw;
  }
}

}  // namespace headrace::arrow_ipc
