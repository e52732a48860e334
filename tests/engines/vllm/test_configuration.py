"""What keeps keys apart, and what the connector refuses, on vLLM's real configurations."""

import dataclasses

import pytest
import torch
from servers import BLOCK, MODEL, connector, prompt
from vllm import EngineArgs, SamplingParams
from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.utils.hashing import sha256
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.kv_cache_interface import (
    FullAttentionSpec,
    KVCacheConfig,
    KVCacheGroupSpec,
    SlidingWindowSpec,
)
from vllm.v1.request import Request

from mooncake_go.engines.vllm import MooncakeGoConnector
from mooncake_go.engines.vllm._link import logger
from mooncake_go.engines.vllm._settings import Settings
from mooncake_go.engines.vllm._shard import fingerprint

PAGE = {"block_size": BLOCK, "num_kv_heads": 3, "head_size": 64, "dtype": torch.float32}
FULL_ATTENTION = FullAttentionSpec(**PAGE)


def engine(**arguments):
    defaults = {"model": MODEL, "dtype": "float32", "block_size": BLOCK, "enforce_eager": True}
    return EngineArgs(**defaults | arguments).create_engine_config()


def cache(spec=FULL_ATTENTION, layout="LBHNC"):
    return KVCacheConfig(8, [], [KVCacheGroupSpec(["layer"], spec)], kv_cache_layout=layout)


def test_whatever_changes_the_bytes_changes_the_keys():
    def name(config, layout="LBHNC", **settings):
        layers = [torch.empty(8, 3, BLOCK, 128)]
        return fingerprint(config, cache(layout=layout), layers, Settings(**settings))

    plain = engine()
    names = [
        name(plain),
        name(plain, layout="LBNHC"),
        name(plain, key_prefix="new weights"),
        name(plain, blocks_per_object=8),
        name(engine(model="distilbert/distilgpt2")),
        name(engine(dtype="bfloat16")),
        name(engine(block_size=2 * BLOCK)),
        name(engine(tensor_parallel_size=3)),
        name(engine(hf_overrides={"rms_norm_eps": 1e-3})),
        name(engine(load_format="dummy")),
    ]
    assert len(set(names)) == len(names)
    assert name(engine(kv_cache_memory_bytes=1 << 30, max_num_seqs=7), timeout=1) == names[0]


def test_vllms_block_hashes_cover_adapters_salts_and_media():
    def last_hash(**fields):
        hasher = get_request_block_hasher(BLOCK, sha256)
        request = Request("id", prompt(0, 2), SamplingParams(), None, block_hasher=hasher, **fields)
        return request.block_hashes[-1]

    def image(identifier):
        place = PlaceholderRange(offset=1, length=4)
        return MultiModalFeatureSpec(None, "image", identifier, place)

    init_none_hash(sha256)
    hashes = [
        last_hash(),
        last_hash(cache_salt="salt"),
        last_hash(lora_request=LoRARequest("adapter", 1, "one")),
        last_hash(lora_request=LoRARequest("adapter", 1, "another")),
        last_hash(mm_features=[image("cat")]),
        last_hash(mm_features=[image("dog")]),
    ]
    assert len(set(hashes)) == len(hashes)


@pytest.fixture(scope="module")
def make_connector():
    config = engine()

    def make(spec=FULL_ATTENTION, policy="recompute", **settings):
        transfer = KVTransferConfig(**connector("127.0.0.1:0", **settings))
        config.kv_transfer_config = dataclasses.replace(transfer, kv_load_failure_policy=policy)
        return MooncakeGoConnector(config, KVConnectorRole.SCHEDULER, cache(spec))

    return make


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"spec": SlidingWindowSpec(**PAGE, sliding_window=64)}, "SlidingWindowSpec"),
        ({"master_address": "x"}, "master_address"),
        ({"blocks_per_object": 0}, "blocks_per_object"),
        ({"lookup_timeout": "1s"}, "lookup_timeout"),
    ],
)
def test_a_bad_set_up_is_refused_by_name(make_connector, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        make_connector(**arguments)


@pytest.mark.parametrize("policy", ["fail", "recompute"])
def test_it_warns_unless_failed_loads_are_recomputed(make_connector, caplog, monkeypatch, policy):
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    make_connector(policy=policy)
    assert ("kv_load_failure_policy" in caplog.text) == (policy == "fail")


@pytest.mark.parametrize("given", [{}, {"master": None}, {"master": ""}])
def test_a_blank_master_is_the_variables(store, monkeypatch, given):
    monkeypatch.setenv("MOONCAKE_MASTER", store.master_address)
    with Settings.parse(given).open_store(0) as opened:
        assert opened.master_address == store.master_address


def test_priority_is_not_translated_by_default():
    policy = Settings().retention_policy()
    assert [policy.retention(priority) for priority in (-7, 0, 7)] == [0, 0, 0]
    assert policy.retention(7, explicit=-2) == -2
