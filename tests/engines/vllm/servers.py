"""Real vLLM servers in child processes, all on loopback."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import urllib.request
import uuid
from dataclasses import dataclass

import pytest

from support import CLI, LOOPBACK, eventually, free_port, http_get, is_listening, metric

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32  # tokens
BLOCK_BYTES = BLOCK * 30 * 2 * 3 * 64 * 4  # layers, K and V, heads, their size, float32

# What `vllm serve` runs. That command needs a package named vllm, and the CPU build is not.
_SERVE = "vllm.entrypoints.launchers.api_server.entry"
_FLAGS = [
    f"--host={LOOPBACK}",
    f"--block-size={BLOCK}",
    "--dtype=float32",  # so that loaded and recomputed KV give the same greedy tokens
    "--enforce-eager",
    "--max-model-len=1024",
    "--max-num-batched-tokens=512",  # long prompts take two steps
    "--kv-cache-memory-bytes=200000000",
    "--enable-prompt-tokens-details",
]


def connector(master, **settings):
    return {
        "kv_connector": "MooncakeGoConnector",
        "kv_connector_module_path": "mooncake_go.engines.vllm",
        "kv_role": "kv_both",
        "kv_load_failure_policy": "recompute",
        "kv_connector_extra_config": {"master": master, "host": LOOPBACK, **settings},
    }


def prompt(seed, blocks):
    """Returns token ids: whole blocks, and a few more."""
    return random.Random(seed).choices(range(1000, 20000), k=blocks * BLOCK + 5)


@dataclass
class Answer:
    tokens: list
    logprobs: list
    cached_tokens: int

    def assert_matches(self, other):
        """Log probabilities show wrong KV even where it leaves the likeliest token unchanged."""
        assert self.tokens == other.tokens
        assert self.logprobs == pytest.approx(other.logprobs, abs=1e-3)


class Server:
    """Starts at once, so that several can start side by side, and stops with `stack`."""

    def __init__(self, stack, transfer, *flags, model=MODEL, launcher=(), env=None):
        self.prompt_tokens = []  # of each request answered
        self.cached_tokens = []
        port = free_port()
        self.address = f"{LOOPBACK}:{port}"
        command = [*launcher, sys.executable, "-m", _SERVE, f"--model={model}"]
        command += [*_FLAGS, f"--port={port}", f"--kv-transfer-config={json.dumps(transfer)}"]
        self._process = subprocess.Popen(
            [*command, *flags],
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
        stack.callback(self.stop)

    def wait_until_ready(self):
        def settled():
            return self._process.poll() is not None or is_listening(self.address)

        assert eventually(settled, seconds=500)
        assert self._process.poll() is None, "vLLM did not start"

    def stop(self):
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def post(self, path, body=None):
        request = urllib.request.Request(
            f"http://{self.address}{path}",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=200) as response:
            return json.loads(response.read() or "null")

    def complete(self, tokens, **fields):
        body = {"prompt": tokens, "max_tokens": 4, "temperature": 0, "ignore_eos": True}
        body |= {"logprobs": 0, "return_token_ids": True, **fields}
        reply = self.post("/v1/completions", body)
        (choice,) = reply["choices"]
        cached = (reply["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)
        self.prompt_tokens.append(len(tokens))
        self.cached_tokens.append(cached)
        return Answer(choice["token_ids"], choice["logprobs"]["token_logprobs"], cached)

    def compute(self, tokens):
        """Answers with no help from any cache."""
        answer = self.complete(tokens, cache_salt=uuid.uuid4().hex)
        assert answer.cached_tokens == 0
        return answer

    def forget(self):
        """Empties vLLM's own cache, and so waits for saves: it refuses while they hold blocks."""
        assert eventually(lambda: self.post("/reset_prefix_cache")["success"], seconds=60)

    def counter(self, name):
        return metric(http_get(self.address, "/metrics")[1], f"vllm:mooncake_go_{name}_total")


def stock_server(stack, master, directory, *flags):
    """Starts vLLM with its own Mooncake connector, under `mooncake-go run`."""
    port = free_port()
    config = directory / f"mooncake-{port}.json"
    settings = {
        "master_server_address": master,
        "metadata_server": "P2PHANDSHAKE",
        "protocol": "tcp",
        "mode": "standalone-store",
        "global_segment_size": 0,
    }
    config.write_text(json.dumps(settings))
    transfer = {
        "kv_connector": "MooncakeStoreConnector",
        "kv_role": "kv_both",
        "kv_load_failure_policy": "recompute",
        "kv_connector_extra_config": {"lookup_rpc_port": port},
    }
    env = {"MOONCAKE_CONFIG_PATH": str(config), "MOONCAKE_REQUESTER_LOCAL_HOSTNAME": LOOPBACK}
    return Server(stack, transfer, *flags, launcher=[*CLI, "run", "--"], env=env)


def wait_until_shared(source, target):
    """Returns once a prompt that one server saved has been loaded by the other."""

    def is_shared():
        tokens = prompt(uuid.uuid4().hex, 1)
        source.complete(tokens, max_tokens=1)
        source.forget()
        return target.complete(tokens, max_tokens=1).cached_tokens

    assert eventually(is_shared, seconds=60)
