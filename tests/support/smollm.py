"""SmolLM2-135M-Instruct on llama-server: a real LLM that is small enough for a test.

What is fetched is kept under build/, so that only the first run downloads.
"""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import numpy as np
from huggingface_hub import snapshot_download

from tests.support.processes import wait_for

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEPT = Path(__file__).parents[2] / "build" / "real-model"
MODEL_FILE = KEPT / "smollm2-135m.gguf"
_OWN_SERVER = KEPT / "llama" / "bin" / "llama-server"
_MISSING_FILE = KEPT / "missing.txt"
_JSON_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")


class UnavailableError(Exception):
    """The model or the server cannot be had. Any other error is a failure."""


def server_program():
    return shutil.which("llama-server") or shutil.which(_OWN_SERVER)


def why_missing():
    if server_program() and MODEL_FILE.exists():
        return None
    return _MISSING_FILE.read_text() if _MISSING_FILE.exists() else "run `make test-model`"


@contextmanager
def serving(log_file):
    """Yields the base URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 4096 --parallel 1 --threads 1 --offline"
    command = [server_program(), "--model", MODEL_FILE, *options.split()]
    with log_file.open("w") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)

    def is_ready():
        assert server.poll() is None, log_file.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    try:
        wait_for(is_ready, 120)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def _install_server():
    installer = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if installer is None:
        raise UnavailableError("llama-server is not on the PATH, nor is micromamba to install it")
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    command = [installer, "create", *options, "--prefix", KEPT / "llama", "llama.cpp=*=cpu*"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UnavailableError(f"{installer} could not install llama.cpp: {done.stderr[-300:]}")


def _download():
    try:
        return Path(
            snapshot_download(REPOSITORY, allow_patterns=[*_JSON_FILES, "model.safetensors"])
        )
    except Exception as error:  # the hub's client has no common class for its errors
        raise UnavailableError(f"{REPOSITORY} could not be downloaded: {error}") from error


def _weights(file):
    """A safetensors file is the length of a JSON index, the index, and then the numbers."""
    with file.open("rb") as stream:
        index = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        numbers = stream.read()
    for name, entry in index.items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", entry
            halves = np.frombuffer(numbers[slice(*entry["data_offsets"])], "<u2")
            # A bfloat16 is the upper half of a float32.
            yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def _pair_rotary_rows(matrix, head_size):
    """The hub rotates row i of a head with row i + half. llama.cpp rotates neighbours."""
    half = head_size // 2
    order = [
        head + row + offset
        for head in range(0, len(matrix), head_size)
        for row in range(half)
        for offset in (0, half)
    ]
    return matrix[order]


def _describe_network(writer, config):
    for key, add in {
        "num_hidden_layers": writer.add_block_count,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rope_theta": writer.add_rope_freq_base,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "bos_token_id": writer.add_bos_token_id,
        "eos_token_id": writer.add_eos_token_id,
    }.items():
        add(config[key])


def _describe_tokenizer(writer, folder):
    pieces = json.loads((folder / "tokenizer.json").read_bytes())
    by_id = {number: piece for piece, number in pieces["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for added in pieces["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True, special_token_types=()).add_to_gguf(writer)
    writer.add_add_bos_token(False)


def _convert(folder):
    config = json.loads((folder / "config.json").read_bytes())
    draft = MODEL_FILE.with_suffix(".draft")
    writer = gguf.GGUFWriter(draft, "llama")
    _describe_network(writer, config)
    _describe_tokenizer(writer, folder)
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in _weights(folder / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = _pair_rotary_rows(
                values, config["hidden_size"] // config["num_attention_heads"]
            )
        kind = gguf.GGMLQuantizationType["Q8_0" if values.ndim == 2 else "F32"]
        own_name = f"{names[name.removesuffix('.weight')]}.weight"
        writer.add_tensor(own_name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(MODEL_FILE)


def fetch():
    """Runs before pytest, because a test may reach nothing but loopback."""
    KEPT.mkdir(parents=True, exist_ok=True)
    _MISSING_FILE.unlink(missing_ok=True)
    try:
        if not server_program():
            _install_server()
        if not MODEL_FILE.exists():
            _convert(_download())
    except UnavailableError as error:
        _MISSING_FILE.write_text(str(error))


if __name__ == "__main__":
    fetch()
