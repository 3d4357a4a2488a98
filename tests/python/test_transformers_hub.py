"""Real models from the Hub, which are downloaded only if TEST_HUB_MODELS is set."""

import os
import uuid
from pathlib import Path

import pytest

from tiny_models import Models, upload

pytestmark = [
    pytest.mark.skipif(
        not os.environ.get("TEST_HUB_MODELS"), reason="TEST_HUB_MODELS=1 downloads 2 GB of models"
    ),
    pytest.mark.timeout(1800),
]

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {
    "openai-community/gpt2": "AutoModelForCausalLM",  # Its names lack the prefix.
    "google-bert/bert-base-uncased": "AutoModelForMaskedLM",  # It has old names.
    "google/flan-t5-small": "AutoModelForSeq2SeqLM",  # Its tied weights differ.
    "openai/whisper-tiny": "AutoModelForSpeechSeq2Seq",
    SMOL: "AutoModelForCausalLM",  # It has rotary buffers.
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return Models(tmp_path_factory)


@pytest.fixture(scope="module")
def snapshot(models):
    """Made before the fixture of a server hides the variables that lead to the Hub."""
    from huggingface_hub import hf_hub_download

    names = ("config.json", "generation_config.json", "model.safetensors")
    return Path([hf_hub_download(SMOL, name) for name in names][-1]).parent


@pytest.mark.parametrize("dtype", ["auto", "bfloat16"])
@pytest.mark.parametrize("name", MODELS)
def test_the_same_weights_and_logits(models, placed, name, dtype):
    cls = getattr(models.transformers, MODELS[name])
    model, report = models.check(name, cls, dtype=dtype, device_map=placed[1])
    assert report.bytes >= sum(parameter.nbytes for parameter in model.parameters())


def test_from_a_bucket(models, snapshot, placed, s3):
    url = upload(s3, snapshot, f"private/{uuid.uuid4().hex}")
    _, report = models.check(snapshot, location=url, dtype="float32", device_map=placed[1])
    assert list(report.routes) == ["remote"]
