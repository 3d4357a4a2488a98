#include <algorithm>

#include "base/failure.hpp"
#include "base/logging.hpp"
#include "formats/safetensors/model_folder.hpp"
#include "formats/safetensors/old_files.hpp"
#include "formats/safetensors/replacement.hpp"
#include "formats/safetensors/shard_name.hpp"
#include "headrace/interrupt.hpp"
#include "headrace/remote.hpp"

namespace headrace::safetensors {
namespace {

/// What stays behind only takes up space.
void try_to_remove_object(const Location& object) {
  try {
    remote::remove(object);
  } catch (const Error& error) {
    base::log(LogLevel::info, "{}", error.what());
  }
}

/// Loads prefer the single file to the index, so while it stays they get the old checkpoint.
void remove_single_object(const Location& object) {
  try {
    remote::remove(object);
  } catch (const IoError& error) {
    try {
      if (!remote::exists(object)) return;
    } catch (const IoError& unknown) {
      // S3 answers so for a missing object, to those who may not list.
      if (unknown.code() == EACCES) return;
    }
    base::fail_io(error.code(), "finish the save, whose checkpoint is hidden by", object.name(),
                  error.what());
  }
}

/// One save into a folder of a store. That has no links and no locks, so the shards get a tag that
/// no other save can have, and the index that is published last wins.
///
/// A save removes tagged shards only if it knew before its own index appeared that theirs had been
/// published: any others may belong to a save that has yet to finish. It knows so from the index,
/// which it reads at the last moment. Another save may still publish just after that, and be
/// overwritten unseen. But that one then finds these shards in the folder, and a save that finds
/// another's shards leaves a hidden copy of its index, which tells the next save.
class ServerReplacement {
 public:
  ServerReplacement(const Location& index, const std::string& stem, const NewCheckpoint& checkpoint)
      : index_(index),
        stem_(stem),
        checkpoint_(checkpoint),
        tag_(ShardName::fresh_tag()),
        names_(checkpoint.shard_names(stem, tag_)),
        text_(checkpoint.index(names_)),
        copy_prefix_(base::format(".headrace-published-{}-", stem)) {}

  void run() {
    std::optional<File> new_index;
    std::optional<OldFiles> old;
    try {
      write_shards();
      new_index = index_.open(Mode::write, /*atomic=*/true);
      new_index->write(text_);
      old.emplace(index_, stem_);
    } catch (...) {
      const InterruptScope uninterruptible({});
      for (std::size_t i = 0; i < begun_; ++i) try_to_remove_object(index_.sibling(names_[i]));
      throw;
    }
    // The shards stay even if this fails, as a server may act on a request later still.
    new_index->close();

    remove_single_object(index_.sibling(stem_ + std::string(file_suffix)));
    remove_old(*old);
    if (old->has_listing()) leave_copy_if_rivalled();
  }

 private:
  void write_shards() {
    while (begun_ < names_.size()) {
      const File shard = index_.sibling(names_[begun_++]).open(Mode::write, /*atomic=*/true);
      checkpoint_.write(begun_ - 1, shard);
      shard.close();
    }
  }

  void remove_old(OldFiles& old) const {
    std::vector<std::string> copies;
    for (const std::string& name : old.names()) {
      // The length tells it from those of a longer stem.
      if (name.starts_with(copy_prefix_) && name.size() == copy_prefix_.size() + tag_.size()) {
        copies.push_back(name);
      }
    }
    std::erase_if(copies,
                  [&](const auto& name) { return !old.add_former_index(index_.sibling(name)); });
    for (const std::string& name : old.outdated_shards(checkpoint_)) {
      try_to_remove_object(index_.sibling(name));
    }
    for (const std::string& name : copies) try_to_remove_object(index_.sibling(name));
  }

  void leave_copy_if_rivalled() const {
    const auto is_rival = [&](const std::string& name) {
      const std::optional<ShardName> shard = parse_shard_name(name);
      return shard && shard->checkpoint().text() == stem_ && !shard->tag.empty() &&
             shard->tag != tag_;
    };
    try {
      const auto now = list_files(index_.sibling("")).value_or(std::vector<std::string>());
      // A later save that knew of these shards has removed them.
      if (!std::ranges::binary_search(now, names_.back())) return;
      if (std::ranges::none_of(now, is_rival)) return;
      const File copy = index_.sibling(copy_prefix_ + tag_).open(Mode::write, /*atomic=*/true);
      copy.write(text_);
      copy.close();
    } catch (const IoError& error) {
      base::log(LogLevel::info, "{}", error.what());  // At worst, the shards take up space.
    }
  }

  const Location& index_;
  const std::string& stem_;
  const NewCheckpoint& checkpoint_;
  const std::string tag_;
  const std::vector<std::string> names_;
  const std::string text_;
  const std::string copy_prefix_;
  std::size_t begun_ = 0;
};

}  // namespace

void replace_on_server(const Location& index, const std::string& stem,
                       const NewCheckpoint& checkpoint) {
  ServerReplacement(index, stem, checkpoint).run();
}

}  // namespace headrace::safetensors
