"""SmolLM2 weights as an 8-bit GGUF file, with a chat template that knows about tools."""

import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from elsai.errors import ConfigError

SOURCE_FILES = ("config.json", "tokenizer.json", "model.safetensors")


def check_convertible(repository: str, config_file: Path, tokenizer_file: Path) -> None:
    """Refuse a model whose architecture, tokenizer or number format is not SmolLM2's."""
    pre_tokenizer = _read(tokenizer_file).get("pre_tokenizer") or {}
    splitters = [step["type"] for step in pre_tokenizer.get("pretokenizers", ())]
    config = _read(config_file)
    is_smollm2 = (
        config.get("model_type") == "llama"
        and config.get("rope_scaling") is None
        and config.get("torch_dtype") == "bfloat16"
        and splitters == ["Digits", "ByteLevel"]
    )
    if not is_smollm2:
        raise ConfigError(f"{repository} has no GGUF file, and elsai converts only SmolLM2 models.")


def convert(config_file: Path, tokenizer_file: Path, weights: Path, target: Path) -> None:
    """Write the model in the `SOURCE_FILES` to `target`."""
    config = _read(config_file)
    writer = gguf.GGUFWriter(target, "llama")
    try:
        _add_architecture(writer, config)
        _add_tokenizer(writer, config, _read(tokenizer_file))
        _add_tensors(writer, config, weights)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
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
    vocabulary = tokenizer["model"]["vocab"]
    merges = tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    types = [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(files("elsai.models").joinpath("chatml_tools.jinja").read_text("utf-8"))


def _add_tensors(writer: gguf.GGUFWriter, config: dict[str, Any], weights: Path) -> None:
    """Add the weights under llama.cpp's names. Matrices are quantised, and vectors stay as they are."""
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in _read_tensors(weights):
        projection = name.split(".")[-2]
        if head_count := head_counts.get(projection):
            tensor = _interleave_rotary_pairs(tensor, head_count)
        gguf_name = str(gguf_names.get_name(name, try_suffixes=(".weight",)))
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(gguf_name, gguf.quantize(tensor, kind), raw_dtype=kind)


def _read_tensors(weights: Path) -> Iterator[tuple[str, Any]]:
    """Yield the name and the float32 values of each tensor in a safetensors file of bfloat16.

    The file holds the length of its index in eight bytes, then the index as JSON, then the data.
    """
    raw = np.memmap(weights, np.uint8, "r")
    data_start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    index = json.loads(raw[8:data_start].tobytes())
    index.pop("__metadata__", None)
    data = raw[data_start:]
    for name, entry in index.items():
        start, stop = entry["data_offsets"]
        halves = data[start:stop].view(np.uint16)  # bfloat16 is a float32's upper half
        values = (halves.astype(np.uint32) << 16).view(np.float32)
        yield name, values.reshape(entry["shape"])


def _interleave_rotary_pairs(tensor: Any, head_count: int) -> Any:
    """Reorder each head's rows from two halves into adjacent pairs, which is how llama.cpp wants them."""
    halves = tensor.reshape(head_count, 2, -1, tensor.shape[1])
    return halves.swapaxes(1, 2).reshape(tensor.shape)


def _read(path: Path) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(path.read_bytes())
    return data
