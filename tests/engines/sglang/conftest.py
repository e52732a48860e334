import contextlib
import functools
from pathlib import Path

import pytest
import torch
from ranks import PAGE, PAGES, Rank
from servers import model_path
from transformers import AutoModelForCausalLM, AutoTokenizer

import mooncake_go as mg
from support import ROOT


@pytest.fixture(scope="session")
def kv():
    """The model's KV for some prose, as [K and V, layer, page, token, head, dimension]."""
    text = (ROOT / "docs/python.md").read_text()
    tokens = AutoTokenizer.from_pretrained(model_path())(text, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(model_path(), dtype=torch.float32)
    with torch.no_grad():
        cache = model(tokens[:, : PAGES * PAGE]).past_key_values
    layers = [torch.cat([layer.keys, layer.values]) for layer in cache.layers]
    return torch.stack(layers, 1).transpose(2, 3).unflatten(2, (PAGES, PAGE)).bfloat16()


@pytest.fixture
def rank_of(monkeypatch):
    """Makes ranks of the cluster at an address. `mooncake.store` is ours, as under `run`."""
    monkeypatch.syspath_prepend(Path(mg.__file__).parent / "compat/overlay")
    with contextlib.ExitStack() as stack:

        def make(*arguments, **options):
            rank = Rank(*arguments, **options)
            stack.callback(rank.backend.close)
            return rank

        yield make


@pytest.fixture
def rank(rank_of, store):
    """Makes ranks of the cluster around `store`."""
    return functools.partial(rank_of, store.master_address)
