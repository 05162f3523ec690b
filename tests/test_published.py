"""A model as its publisher exported it. It is downloaded, so this runs only with `pytest -m network`."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import fuseline
from tests.support import run_onnxruntime


@pytest.mark.network
def test_minilm_agrees_with_onnxruntime() -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, generator = fuseline.compile(path, threads=2), np.random.default_rng(0)
    for lengths in [1], [32], [77, 5, 40]:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        ids = generator.integers(1000, 30000, mask.shape) * mask
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        [ours], [theirs] = model.run(None, feeds), run_onnxruntime(path, feeds)
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) <= 1e-4 * np.linalg.norm(theirs)
