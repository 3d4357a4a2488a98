"""A save clears away what killed saves have left, and nothing outside its folder."""

import numpy as np

import headrace as hr


def test_a_link_with_the_name_of_a_saves_folder_is_not_followed(tmp_path):
    model, outside = tmp_path / "model", tmp_path / "outside"
    (model / ".headrace-save-killed" / "new").mkdir(parents=True)
    (outside / "new").mkdir(parents=True)
    (outside / "new" / "kept").touch()
    (model / ".headrace-save-link").symlink_to(outside)
    hr.safetensors.save({"a": np.ones(3)}, model)
    assert (outside / "new" / "kept").exists()
    assert {path.name for path in model.iterdir()} == {".headrace-save-link", "model.safetensors"}
