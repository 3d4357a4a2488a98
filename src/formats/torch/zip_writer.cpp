#include "formats/torch/zip_writer.hpp"

#include <algorithm>
#include <utility>

#include "base/bytes.hpp"

// The fields are those of PKWARE's APPNOTE.TXT, sections 4.3 and 4.5.3. "Wide" means zip64.
namespace headrace::torch::saving {
namespace {

constexpr std::uint32_t header_signature = 0x04034b50;
constexpr std::uint32_t descriptor_signature = 0x08074b50;
constexpr std::uint32_t listing_signature = 0x02014b50;
constexpr std::uint32_t wide_end_signature = 0x06064b50;
constexpr std::uint32_t locator_signature = 0x07064b50;
constexpr std::uint32_t end_signature = 0x06054b50;

constexpr std::uint64_t header_bytes = 30;
constexpr std::uint64_t field_header_bytes = 4;
constexpr std::uint64_t rest_of_wide_end = 44;

constexpr std::uint16_t wide_field_id = 1;
constexpr std::uint16_t padding_field_id = 0x4246;  // As in torch's files.

constexpr std::uint16_t plain_version = 20;
constexpr std::uint16_t wide_version = 45;
constexpr std::uint16_t has_descriptor = 0x0008;
constexpr std::uint16_t utf8_name = 0x0800;
// The first of January 1980, so that equal contents give equal files.
constexpr std::uint16_t earliest_date = 0x21;

// The highest value of a narrow number says that a wide one holds the truth.
constexpr std::uint64_t most_in_16_bits = UINT16_MAX;
constexpr std::uint64_t most_in_32_bits = UINT32_MAX;

}  // namespace

bool ZipWriter::Record::is_large() const noexcept { return size >= most_in_32_bits; }

bool ZipWriter::Record::is_far() const noexcept { return header >= most_in_32_bits; }

std::size_t ZipWriter::Record::wide_field_size() const noexcept {
  return is_wide() ? field_header_bytes + (is_large() ? 16 : 0) + (is_far() ? 8 : 0) : 0;
}

void ZipWriter::add(std::string name, Source data) {
  const Record& record =
      records_.emplace_back(Record{std::move(name), position(), data.size, file_.sources.size()});
  put_header(record);
  file_.append(std::move(data));
  if (record.size != 0) put_descriptor(record);
}

void ZipWriter::finish() {
  const std::uint64_t directory = position();
  for (const Record& record : records_) put_listing(record);
  put_end(directory);
}

void ZipWriter::put(std::uint64_t value, std::size_t bytes) {
  const std::size_t place = file_.text.size();
  file_.text.resize(place + bytes);
  put_number(&file_.text[place], value, bytes);
}

void ZipWriter::put_crc(const Record& record) {
  if (record.size != 0) file_.sources[record.source].crc_places.push_back(file_.text.size());
  put(0, 4);
}

void ZipWriter::put_properties(const Record& record) {
  put(record.is_wide() ? wide_version : plain_version, 2);
  put(record.size != 0 ? utf8_name | has_descriptor : utf8_name, 2);
  put(0, 4);  // No compression, and midnight.
  put(earliest_date, 2);
}

void ZipWriter::put_wide_field(const Record& record) {
  if (!record.is_wide()) return;
  put(wide_field_id, 2);
  put(record.wide_field_size() - field_header_bytes, 2);
  if (record.is_large()) {
    put(record.size, 8);
    put(record.size, 8);
  }
  if (record.is_far()) put(record.header, 8);
}

void ZipWriter::put_header(const Record& record) {
  const std::uint64_t fields = record.wide_field_size() + field_header_bytes;
  const std::uint64_t end = record.header + header_bytes + record.name.size() + fields;
  const std::uint64_t padding = base::align_up(end, alignment_) - end;
  put(header_signature, 4);
  put_properties(record);
  file_.text.append(12, '\0');  // The CRC and both sizes are left to the descriptor.
  put(record.name.size(), 2);
  put(fields + padding, 2);
  file_.text += record.name;
  put_wide_field(record);
  put(padding_field_id, 2);
  put(padding, 2);
  file_.text.append(padding, '\0');
}

void ZipWriter::put_descriptor(const Record& record) {
  const std::size_t width = record.is_wide() ? 8 : 4;
  put(descriptor_signature, 4);
  put_crc(record);
  put(record.size, width);
  put(record.size, width);
}

void ZipWriter::put_listing(const Record& record) {
  put(listing_signature, 4);
  put(wide_version, 2);
  put_properties(record);
  put_crc(record);
  put(std::min(record.size, most_in_32_bits), 4);
  put(std::min(record.size, most_in_32_bits), 4);
  put(record.name.size(), 2);
  put(record.wide_field_size(), 2);
  file_.text.append(10, '\0');  // No comment, the first disk, and no attributes.
  put(std::min(record.header, most_in_32_bits), 4);
  file_.text += record.name;
  put_wide_field(record);
}

void ZipWriter::put_end(std::uint64_t directory) {
  const std::uint64_t end = position();
  const std::uint64_t count = records_.size();
  put(wide_end_signature, 4);
  put(rest_of_wide_end, 8);
  put(wide_version, 2);
  put(wide_version, 2);
  put(0, 8);  // This disk and the directory's.
  put(count, 8);
  put(count, 8);
  put(end - directory, 8);
  put(directory, 8);

  put(locator_signature, 4);
  put(0, 4);
  put(end, 8);
  put(1, 4);  // The number of disks.

  put(end_signature, 4);
  put(0, 4);
  put(std::min(count, most_in_16_bits), 2);
  put(std::min(count, most_in_16_bits), 2);
  put(std::min(end - directory, most_in_32_bits), 4);
  put(std::min(directory, most_in_32_bits), 4);
  put(0, 2);  // No comment.
}

}  // namespace headrace::torch::saving
