"""Whole SGLang servers, on the CPU and on loopback."""

import functools
import json
import os
import random
import secrets
import subprocess
import sys
from pathlib import Path

import requests
from huggingface_hub import snapshot_download

from support import LOOPBACK, eventually, free_port, is_listening, kill_group

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGE = 32
DEVICE_PAGES = 10
OUR_BACKEND = {
    "backend_name": "mooncake_go",
    "module_path": "mooncake_go.engines.sglang",
    "class_name": "MooncakeGoStorage",
    "interface_v1": 1,
    "timeout": 60,  # so that a busy machine causes no misses
}


@functools.cache
def model_path():
    return snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])


def prompt(seed, pages):
    """Returns token ids that fill so many pages, and a few more that no cache can hold."""
    return random.Random(seed).choices(range(100, 40_000), k=pages * PAGE + 5)


class Server:
    """Starts in the background. `wait` returns once it serves."""

    def __init__(self, stack, directory, backend, config, *flags, launcher=(), env=None):
        self._address = f"{LOOPBACK}:{free_port()}"
        self._log = directory / "server.log"
        self._admin_key = secrets.token_hex()  # Without one, SGLang takes no update of its weights.
        self.answered = []  # each request's prompt length and hits
        config = {**config, "prefetch_threshold": PAGE}
        command = [
            *launcher,
            sys.executable,
            Path(__file__).with_name("on_cpu.py"),
            f"--model-path={model_path()}",
            f"--host={LOOPBACK}",
            f"--port={self._address.split(':')[1]}",
            f"--nccl-port={free_port()}",
            f"--admin-api-key={self._admin_key}",
            "--device=cpu",
            "--dtype=float32",
            "--attention-backend=torch_native",
            "--grammar-backend=none",
            f"--max-total-tokens={DEVICE_PAGES * PAGE}",
            "--disable-overlap-schedule",
            "--sleep-on-idle",
            "--skip-tokenizer-init",
            "--skip-server-warmup",
            f"--page-size={PAGE}",
            "--enable-hierarchical-cache",
            "--hicache-ratio=4",
            "--hicache-io-backend=direct",
            "--hicache-mem-layout=page_first_direct",
            "--hicache-storage-prefetch-policy=wait_complete",
            f"--hicache-storage-backend={backend}",
            f"--hicache-storage-backend-extra-config={json.dumps(config)}",
            *flags,
        ]
        env = {
            **os.environ,
            # SGLang's build of its page hash looks for ninja.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            "OMP_NUM_THREADS": "1",  # Two servers share the cores.
            "SGLANG_HOST_IP": LOOPBACK,
            "GLOO_SOCKET_IFNAME": "lo",
            # torch's rendezvous would otherwise listen on every interface.
            "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": (directory / "rendezvous").as_uri(),
            **(env or {}),
        }
        output = stack.enter_context(self._log.open("w"))
        self._process = stack.enter_context(
            subprocess.Popen(command, env=env, stdout=output, stderr=output, start_new_session=True)
        )
        stack.callback(kill_group, self._process.pid)

    def log(self):
        return self._log.read_text()

    def wait(self):
        eventually(lambda: is_listening(self._address) or self._process.poll() is not None, 500)
        assert is_listening(self._address), self.log()
        return self

    def call(self, method, path, **body):
        url, admin = f"http://{self._address}{path}", {"Authorization": f"Bearer {self._admin_key}"}
        # The first request waits for the compiler.
        return requests.request(method, url, json=body, headers=admin, timeout=500)

    def generate(self, tokens, *, new_tokens=4, custom_params=None, **fields):
        """Returns the greedy output with its log-probabilities, and the hits by cache level."""
        sampling = {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True}
        sampling["custom_params"] = custom_params
        response = self.call(
            "POST",
            "/generate",
            input_ids=tokens,
            sampling_params=sampling,
            return_logprob=True,
            **fields,
        )
        assert response.ok, response.text + self.log()
        info = response.json()["meta_info"]
        details = info["cached_tokens_details"] or {}
        hits = {level: n for level in ("device", "host", "storage") if (n := details.get(level))}
        self.answered.append((len(tokens), hits))
        return info["output_token_logprobs"], hits

    def overflow_device(self, seeds):
        """Pushes every other prefix from the device to the host."""
        for _ in range(2):
            self.generate(prompt(next(seeds), pages=DEVICE_PAGES // 2), new_tokens=1)

    def forget(self):
        """Empties the device and host caches, which SGLang does only once its writes are over."""
        assert eventually(lambda: self.call("POST", "/flush_cache").ok, 60), self.log()
