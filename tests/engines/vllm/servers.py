"""Real vLLM servers in child processes, all on loopback."""

import json
import os
import random
import subprocess
import sys
import urllib.request
import uuid
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import mooncake_go as mg
from support import CLI, LOOPBACK, eventually, free_port, http_get, is_listening, kill_group, metric

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 20000  # prompts keep below this
BLOCK = 32  # tokens
BLOCK_BYTES = BLOCK * 30 * 2 * 3 * 64 * 4  # layers, K and V, heads, their size, float32
TOLERANCE = 1e-3  # of log probabilities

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
    return random.Random(seed).choices(range(1000, VOCABULARY), k=blocks * BLOCK + 5)


class Template:
    """A process that has imported vLLM, and forks servers that have seen nothing else."""

    def __init__(self, stack):
        ours, theirs = os.pipe()
        self._pids = stack.enter_context(os.fdopen(ours))
        command = [sys.executable, Path(__file__).with_name("template.py"), str(theirs)]
        self._process = stack.enter_context(
            subprocess.Popen(
                command, stdin=subprocess.PIPE, text=True, pass_fds=[theirs], start_new_session=True
            )
        )
        os.close(theirs)

    def fork(self, arguments):
        print(json.dumps(arguments), file=self._process.stdin, flush=True)
        pid = self._pids.readline()
        assert pid, "vLLM could not be imported"
        return int(pid)


@dataclass
class Answer:
    tokens: list
    logprobs: list
    cached_tokens: int

    def assert_matches(self, other):
        """Log probabilities show wrong KV even where it leaves the likeliest token unchanged."""
        assert self.tokens == other.tokens
        assert self.logprobs == pytest.approx(other.logprobs, abs=TOLERANCE)


class Server:
    """Starts at once, so that several can start side by side, and stops with `stack`.

    It is forked from `template` if there is one, and else run as a user would run it.
    """

    def __init__(self, stack, transfer, *flags, model=MODEL, template=None, launcher=(), env=None):
        self.prompt_tokens = []  # of each request answered
        self.cached_tokens = []
        port = free_port()
        self.address = f"{LOOPBACK}:{port}"
        arguments = [f"--model={model}", *_FLAGS, f"--port={port}"]
        arguments += [f"--kv-transfer-config={json.dumps(transfer)}", *flags]
        if template:
            self._pid = template.fork(arguments)
        else:
            command = [*launcher, sys.executable, "-m", _SERVE, *arguments]
            child = subprocess.Popen(command, env=os.environ | (env or {}), start_new_session=True)
            self._pid = stack.enter_context(child).pid
        stack.callback(self.stop)

    def _has_ended(self):
        return psutil.Process(self._pid).status() == psutil.STATUS_ZOMBIE

    def wait_until_ready(self):
        assert eventually(lambda: self._has_ended() or is_listening(self.address), seconds=500)
        assert not self._has_ended(), "vLLM did not start"

    def stop(self):
        kill_group(self._pid)
        assert eventually(self._has_ended)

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

    def score(self, tokens):
        """Returns each token's log probability given those before it, with no cache's help."""
        body = {"prompt": tokens, "max_tokens": 1, "prompt_logprobs": 0}
        (choice,) = self.post("/v1/completions", body | {"cache_salt": uuid.uuid4().hex})["choices"]
        scores = zip(tokens, choice["prompt_logprobs"], strict=True)
        return [score and score[str(token)]["logprob"] for token, score in scores]

    def wait_for_saves(self):
        """Waits until nothing holds a block, and leaves vLLM's own cache as it is."""
        assert eventually(lambda: self.metric("vllm:kv_cache_usage_perc") == 0, seconds=60)

    def forget(self):
        """Empties vLLM's own cache, and so waits for saves: it refuses while they hold blocks."""
        assert eventually(lambda: self.post("/reset_prefix_cache")["success"], seconds=60)

    def metric(self, name):
        return metric(http_get(self.address, "/metrics")[1], name)

    def counter(self, name):
        return self.metric(f"vllm:mooncake_go_{name}_total")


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


def stored_keys(cluster):
    return set(http_get(cluster.http_address, "/get_all_keys")[1].split())


def rewrite(store, keys, change):
    """Changes objects' bytes, and leaves them in the groups where lookups find them."""
    for key in keys:
        config = mg.ReplicateConfig(group_ids=[store.stat(key).group_id])
        store.upsert(key, change(store.get(key)), config)


def wait_until_shared(source, target):
    """Returns once a prompt that one server saved has been loaded by the other."""

    def is_shared():
        tokens = prompt(uuid.uuid4().hex, 1)
        source.complete(tokens, max_tokens=1)
        source.forget()
        return target.complete(tokens, max_tokens=1).cached_tokens

    assert eventually(is_shared, seconds=60)
