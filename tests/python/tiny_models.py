"""Small models of transformers, built from configurations, and how the tests compare them."""

import json
import tempfile

import pytest

import headrace as hr

DECODER = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
CAUSAL, MASKED, SEQ2SEQ = "AutoModelForCausalLM", "AutoModelForMaskedLM", "AutoModelForSeq2SeqLM"
# The type of model, its Auto class and its configuration.
KINDS = {
    "llama": ("llama", CAUSAL, DECODER),
    "tied": ("llama", CAUSAL, DECODER | {"tie_word_embeddings": True}),
    # More than ten, so that the order of their names is not that of their numbers.
    "experts": ("mixtral", CAUSAL, DECODER | {"num_key_value_heads": 2, "num_local_experts": 12}),
    "gpt2": ("gpt2", CAUSAL, {"vocab_size": 96, "n_embd": 32, "n_layer": 2, "n_head": 4}),
    "bert": ("bert", MASKED, DECODER),
    "t5": ("t5", SEQ2SEQ, {"vocab_size": 96, "d_model": 32, "d_ff": 48, "num_layers": 1}),
}


class Models:
    def __init__(self, folders):
        self.torch = pytest.importorskip("torch")
        self.transformers = pytest.importorskip("transformers", minversion="5.17")
        pytest.importorskip("accelerate")
        self._folders = folders

    def auto(self, kind="llama"):
        return getattr(self.transformers, KINDS[kind][1])

    def build(self, kind="llama", **changes):
        name, _, values = KINDS[kind]
        config = self.transformers.AutoConfig.for_model(name, **values | changes)
        model = self.auto(kind).from_config(config)
        for parameter in model.parameters():  # Norms would otherwise all be ones.
            parameter.data.normal_(std=0.1)
        return model

    def save(self, kind="llama", **options):
        folder = self._folders.mktemp(kind)
        self.build(kind).save_pretrained(folder, **options)
        return folder

    def save_as_archives(self, kind="llama", shards=1, **options):
        """As transformers 4 did, with tied weights under each name."""
        model, folder = self.build(kind), self._folders.mktemp(kind)
        model.config.save_pretrained(folder)
        state, weight_map = model.state_dict(), {}
        for n in range(shards):
            file = f"pytorch_model-{n + 1}-of-{shards}.bin" if shards > 1 else "pytorch_model.bin"
            part = {name: state[name] for name in list(state)[n::shards]}
            self.torch.save(part, folder / file, **options)
            weight_map |= dict.fromkeys(part, file)
        if shards > 1:
            index = {"metadata": {}, "weight_map": weight_map}
            (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
        return folder

    def check(self, folder, cls=None, *, location=None, slow=None, storage_options=None, **kwargs):
        """Loads in both ways, and requires one result. `slow` is part of the expected reason."""
        cls = cls or self.auto()
        kwargs["output_loading_info"] = True
        self.torch.manual_seed(0)  # For the weights that the checkpoint lacks.
        expected, expected_info = cls.from_pretrained(folder, **kwargs)
        self.torch.manual_seed(0)
        with hr.record() as report:
            model, info = hr.transformers.from_pretrained(
                cls, location or folder, storage_options=storage_options, **kwargs
            )
        assert info == expected_info
        assert_same_model(model, expected)
        if slow is None:
            assert notes(report) == []
            assert report.bytes > 0
        else:
            assert any(slow in note for note in notes(report)), report.reasons
        return model, report


@pytest.fixture(name="models")
def models_fixture(tmp_path_factory, monkeypatch):
    models = Models(tmp_path_factory)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return models


@pytest.fixture(name="scratch")
def scratch_fixture(models, tmp_path_factory, monkeypatch):
    """Where temporary folders go."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def notes(report):
    return [reason for reason in report.reasons if reason.startswith("transformers: ")]


def rewrite(folder, change):
    from safetensors.torch import load, save_file

    path = folder / "model.safetensors"
    save_file(change(load(path.read_bytes())), path, {"format": "pt"})
    return folder


def edit_json(path, **changes):
    """None removes a key."""
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not None}))


def upload(store, folder, prefix):
    for path in folder.rglob("*"):
        if path.is_file():
            name = path.relative_to(folder).as_posix()
            url = store.put(f"{prefix}/{name}", path.read_bytes())
    return url.removesuffix(f"/{name}")


def tensors_of(model):
    return dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers())


def ties_of(tensors):
    first = {}
    return [first.setdefault(id(tensor), name) for name, tensor in tensors.items()]


def logits_of(model):
    import torch

    tokens = torch.arange(3, 11, device=next(model.parameters()).device).reshape(1, -1)
    inputs = {model.main_input_name: tokens}
    if model.main_input_name == "input_features":
        shape = (1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
        sound = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        inputs["input_features"] = sound.to(model.device, model.dtype)
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens
    with torch.no_grad():
        return model(**inputs)[0]


def assert_same_model(model, expected):
    import torch

    assert type(model).__name__ == type(expected).__name__
    assert model.training == expected.training
    assert model.config.to_diff_dict() == expected.config.to_diff_dict()
    for name in ("generation_config", "hf_device_map"):
        assert getattr(model, name, None) == getattr(expected, name, None)
    ours, theirs = tensors_of(model), tensors_of(expected)
    assert list(ours) == list(theirs)
    assert ties_of(ours) == ties_of(theirs)
    for name, tensor in ours.items():
        for quality in ("dtype", "device", "shape", "requires_grad"):
            assert getattr(tensor, quality) == getattr(theirs[name], quality), name
        if not tensor.is_meta:
            bits = [each.detach().reshape(-1).view(torch.uint8) for each in (tensor, theirs[name])]
            assert torch.equal(*bits), name
    if any(tensor.is_meta for tensor in ours.values()):  # Offloaded weights have no device.
        tokens = torch.arange(8).reshape(1, -1)
        assert torch.equal(model(tokens)[0], expected(tokens)[0])
    else:
        assert torch.equal(logits_of(model), logits_of(expected))
