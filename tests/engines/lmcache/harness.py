"""LMCache's own engine and storage manager, around KV from a real model."""

import os
import uuid

# Before LMCache is imported, so that it reports nothing to its makers.
os.environ["LMCACHE_TRACK_USAGE"] = "false"

import torch
from huggingface_hub import snapshot_download
from lmcache.inprocess.v1.cache_engine import LMCacheEngineBuilder
from lmcache.inprocess.v1.config import LMCacheEngineConfig
from lmcache.inprocess.v1.gpu_connector import GPUConnectorInterface
from lmcache.inprocess.v1.metadata import LMCacheMetadata
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from support import LOOPBACK, ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHUNK = 64


class Prompt:
    """Some prose, and the model's KV for it as [K and V, layer, token, head, dimension]."""

    def __init__(self, length):
        path = snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
        self._model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
        self._model.requires_grad_(False)
        ids = AutoTokenizer.from_pretrained(path)((ROOT / "docs/python.md").read_text()).input_ids
        self.tokens, self._next = ids[:length], ids[length]
        self.kv = self.prefill()

    def prefill(self):
        cache = self._model(torch.tensor([self.tokens]), logits_to_keep=1).past_key_values
        layers = [torch.cat([layer.keys, layer.values]) for layer in cache.layers]
        return torch.stack(layers, 1).transpose(2, 3).contiguous()

    def logits_after(self, kv):
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(kv.permute(1, 0, 3, 2, 4)):
            cache.update(keys[None], values[None], layer)
        return self._model(torch.tensor([[self._next]]), past_key_values=cache).logits


class TensorConnector(GPUConnectorInterface):
    """Copies chunks from and to a CPU tensor. LMCache's own connectors all need an accelerator."""

    def __init__(self, kv):
        self._kv = kv.flatten(3)

    def get_shape(self, num_tokens):
        return self._kv[:, :, :num_tokens].shape

    def from_gpu(self, memory_obj, start, end, **_):
        memory_obj.tensor.copy_(self._kv[:, :, start:end])

    def to_gpu(self, memory_obj, start, end, **_):
        self._kv[:, :, start:end] = memory_obj.tensor

    def batched_from_gpu(self, memory_objs, starts, ends, **_):
        for chunk in zip(memory_objs, starts, ends, strict=True):
            self.from_gpu(*chunk)

    def batched_to_gpu(self, memory_objs, starts, ends, **_):
        for chunk in zip(memory_objs, starts, ends, strict=True):
            self.to_gpu(*chunk)


def make_engine(stack, master, kv, **extra_config):
    """Returns an engine around a tensor of KV, with the store as its only cache."""
    config = LMCacheEngineConfig.from_defaults(
        chunk_size=CHUNK,
        local_cpu=False,
        max_local_cpu_size=0.25,
        save_unfull_chunk=True,
        remote_storage_plugins=["mooncakestore"],
        remote_serde="naive",
        extra_config={
            "master_server_address": master,
            "local_hostname": LOOPBACK,
            "metadata_server": "P2PHANDSHAKE",
            "global_segment_size": 0,
            "transfer_timeout": 60,
            **extra_config,
        },
    )
    _, layers, _, heads, width = kv.shape
    shape = layers, 2, CHUNK, heads, width
    metadata = LMCacheMetadata(MODEL, 1, 1, 0, 0, kv.dtype, shape, chunk_size=CHUNK)
    name = uuid.uuid4().hex
    connector = TensorConnector(kv)
    engine = LMCacheEngineBuilder.get_or_create(name, config, metadata, connector, None, None)
    stack.callback(LMCacheEngineBuilder.destroy, name)
    engine.post_init()
    return engine
