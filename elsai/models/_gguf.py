"""SmolLM2 weights as an 8-bit GGUF file, with a chat template that knows about tools."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from elsai.errors import ConfigError

FILES = ("config.json", "tokenizer.json", "model.safetensors")


def check_convertible(repository: str, config: Path, tokenizer: Path) -> None:
    splitters = (_read(tokenizer).get("pre_tokenizer") or {}).get("pretokenizers", ())
    settings = _read(config)
    family = settings.get("model_type"), settings.get("rope_scaling"), [step["type"] for step in splitters]
    if family != ("llama", None, ["Digits", "ByteLevel"]) or settings.get("torch_dtype") != "bfloat16":
        raise ConfigError(f"{repository} has no GGUF file, and elsai converts only SmolLM2 models.")


def convert(config_file: Path, tokenizer_file: Path, weights: Path, target: Path) -> None:
    config = _read(config_file)
    writer = gguf.GGUFWriter(target, "llama")
    try:
        _add_shape(writer, config)
        _add_tokenizer(writer, config, _read(tokenizer_file))
        _add_tensors(writer, config, weights)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def _add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(files("elsai.models").joinpath("chatml_tools.jinja").read_text("utf-8"))


def _add_tensors(writer: gguf.GGUFWriter, config: dict[str, Any], weights: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    raw = np.memmap(weights, np.uint8, "r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    index = json.loads(raw[8:start].tobytes())
    index.pop("__metadata__", None)
    for name, entry in index.items():
        first, last = entry["data_offsets"]
        halves = raw[start + first : start + last].view(np.uint16)  # bfloat16 is a float32's upper half
        tensor = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the rotary pairs
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        target = str(names.get_name(name, try_suffixes=(".weight",)))
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(target, gguf.quantize(tensor, kind), raw_dtype=kind)


def _read(path: Path) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(path.read_bytes())
    return data
