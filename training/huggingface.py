"""Reading a Hugging Face `config.json`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from hocket.formats.documents import keys_of, load_document, plain_key
from hocket.formats.errors import FieldError, Location
from hocket.formats.schema import typed
from hocket.training.families import FAMILIES, GPT2, LLAMA, NESTED_DEFAULTS, UNMODELLED, Family
from hocket.training.transformer import Attention, Layer, Mlp, Transformer

MAX_LAYERS = 1024

_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_HIDDEN = ("hidden_size", "n_embd", "d_model", "n_embed")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads", "heads")
_KV_HEADS = ("num_key_value_heads", "kv_n_heads")
_HEAD_WIDTH = ("head_dim", "kv_channels")
_MLP_WIDTH = ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size")
_VOCABULARY = ("vocab_size", "padded_vocab_size")
_CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_ACTIVE = ("num_experts_per_tok", "experts_per_token", "moe_top_k", "moe_k")
_LANGUAGE_MODEL = ("text_config", "llm_config", "language_config")
_ATTENTION_KINDS = ("full_attention", "sliding_attention", "chunked_attention", "attention")

# Without a `model_type`, a key that is neither read nor plainly harmless may change the shapes.
_UNDERSTOOD = frozenset(
    (
        *(*_LAYERS, *_HIDDEN, *_HEADS, *_KV_HEADS, *_HEAD_WIDTH, *_MLP_WIDTH, *_VOCABULARY),
        *(*_CONTEXT, *_EXPERTS, *_ACTIVE, "moe_intermediate_size", "n_shared_experts"),
        *(
            "model_type",
            "tie_word_embeddings",
            "sliding_window",
            "hidden_act",
            "model",
            "name",
            "version",
        ),
        *("architectures", "sequence_length", "global_batch_size"),
    )
)
_HARMLESS = re.compile(
    r"^_|^rope_|token_id$|_eps(ilon)?$|drop|dtype$|bias$|^use_cache$|^initializer_|_version$"
)
# These lists by layer are read, or change no shape. Any other may give each layer its own.
_READ_BY_LAYER = frozenset(
    (
        *("layer_types", "mlp_layer_types", "moe_layers", "mlp_only_layers", "architectures"),
        *("no_rope_layers", "attention_layers"),
    )
)
_OTHER_LAYERS = re.compile(r"^(mamba|ssm|linear_attn)_|^hybrid_(override|layer)_pattern$")

_Size = Annotated[int, Field(ge=1, le=10**8)]
_Count = Annotated[int, Field(ge=0, le=10**8)]
_Ratio = Annotated[float, Field(gt=0, le=1000)]


class _Config:
    """The keys of a config, typed as they are read, since families spell one thing many ways."""

    def __init__(self, keys: Mapping[str, Any], defaults: Mapping[str, object]) -> None:
        self._sources = (keys, defaults)

    def get(self, shape: Any, *names: str) -> Any:
        """The value of the first of `names` that is given, or None."""
        for source in self._sources:
            for name in names:
                if source.get(name) is not None:
                    if isinstance(source[name], bool) and shape is not bool:
                        raise FieldError((name,), "should not be true or false")
                    return typed(shape, source[name], name)
        return None

    def count(self, *names: str) -> int:
        """Zero where none of `names` is given."""
        return int(self.get(_Count, *names) or 0)

    def size(self, *names: str) -> int:
        size: int | None = self.get(_Size, *names)
        if size is None:
            raise FieldError((names[0],), "this is required")
        return size


def load_transformer(path: Path) -> Transformer:
    return load_document(path, transformer_from_config)


def transformer_from_config(data: Any) -> Transformer:
    """The language model that a config describes. What is not modelled is refused by name."""
    keys = keys_of(data)
    if not keys:
        raise FieldError((), "expected the keys of a Hugging Face config.json")
    _refuse_unmodelled(keys)
    inner = next((name for name in _LANGUAGE_MODEL if keys_of(keys.get(name))), None)
    if inner is None:
        return _transformer(keys, {})
    text = keys_of(keys[inner])
    if "tie_word_embeddings" in keys:
        text.setdefault("tie_word_embeddings", keys["tie_word_embeddings"])
    try:
        _refuse_unmodelled(text)
        model = _transformer(text, NESTED_DEFAULTS.get(_type_of(text), {}))
    except FieldError as error:
        raise error.within(inner) from None
    note = f"only the language model in {inner} is sized, without any vision or audio tower"
    return replace(model, notes=(*model.notes, note))


def _type_of(keys: Mapping[str, Any]) -> str:
    """Without a `model_type`, a class such as LlamaForCausalLM may still name a known one."""
    if name := keys.get("model_type"):
        return plain_key(name).removesuffix("_text")
    for architecture in _Config(keys, {}).get(list[str], "architectures") or ():
        stem = re.split("For|LMHead|Model", architecture)[0].lower()
        for name in (*FAMILIES, *UNMODELLED):
            if name.replace("_", "") == stem:
                return name
    return ""


def _refusal(place: Location, name: str, what: str) -> FieldError:
    return FieldError(place, f"{name[:60]!r} is {what}; Hocket models decoder-only transformers")


def _refuse_unmodelled(keys: Mapping[str, Any]) -> None:
    name, config = _type_of(keys), _Config(keys, {})
    if name in UNMODELLED:
        raise _refusal(("model_type",), name, UNMODELLED[name])
    for key in ("is_encoder_decoder", "add_cross_attention"):
        if config.get(bool, key):
            raise _refusal((key,), name or "this model", "an encoder-decoder model")
    for kind in config.get(list[str], "layer_types") or ():
        if kind not in _ATTENTION_KINDS:
            raise _refusal(("layer_types",), name or "this model", f"a hybrid with {kind} layers")
    count = config.count(*_LAYERS)
    for key, value in keys.items():
        if key not in _READ_BY_LAYER and not _HARMLESS.search(key) and _is_by_layer(value, count):
            raise _refusal((key,), name or "this model", "described layer by layer in this key")
        if value and _OTHER_LAYERS.search(key):
            raise _refusal((key,), name or "this model", "a hybrid of attention and other layers")


def _is_by_layer(value: object, layers: int) -> bool:
    """Whether it is a list whose entries differ by layer, or of blocks with keys of their own."""
    if not isinstance(value, list):
        return False
    differs = len(value) == layers and any(entry != value[0] for entry in value)
    return differs or any(isinstance(entry, dict) for entry in value)


def _family(keys: Mapping[str, Any]) -> Family:
    name = _type_of(keys)
    if name in FAMILIES:
        return FAMILIES[name]
    if name:
        # No similar name is suggested, since a type that is named alike may have other layers.
        raise FieldError(("model_type",), f"the architecture {name[:60]!r} is not modelled")
    for key in keys:
        if key not in _UNDERSTOOD and keys[key] is not None and not _HARMLESS.search(key):
            raise FieldError((key,), "with no `model_type`, Hocket cannot tell what this changes")
    config = _Config(keys, {})
    if plain_key(keys.get("hidden_act")) in ("silu", "swiglu"):
        return LLAMA
    if config.count(*_EXPERTS) > 1 or config.count(*_MLP_WIDTH) not in (
        0,
        4 * config.size(*_HIDDEN),
    ):
        raise FieldError(("model_type",), "this is required, to tell whether the MLPs are gated")
    return GPT2


def _transformer(keys: dict[str, Any], defaults: Mapping[str, object]) -> Transformer:
    family, name = _family(keys), _type_of(keys)
    keys = keys | keys_of(keys.get("attn_config")) | keys_of(keys.get("ffn_config"))
    config = _Config(keys, {**defaults, **family.defaults})
    count, hidden = config.size(*_LAYERS), config.size(*_HIDDEN)
    if count > MAX_LAYERS:
        raise FieldError((_LAYERS[0],), f"a model has at most {MAX_LAYERS} layers, not {count}")
    attention = _attention(config, hidden)
    layers = [
        Layer(replace(attention, window=window), *mlps)
        for window, mlps in zip(
            _windows(config, count), _mlps(config, family, hidden, count), strict=True
        )
    ]
    kinds = tuple(dict.fromkeys(layers))
    context = config.count(*_CONTEXT)
    tied = config.get(bool, "tie_word_embeddings")
    notes = []
    if not name:
        like = "Llama" if family.gated else "GPT-2"
        notes.append(f"the model has no model_type, so its layers are taken to be like {like}'s")
    if config.count("num_nextn_predict_layers"):
        notes.append("the layers for multi-token prediction are left out")
    if keys.get("vision_config"):
        notes.append("only the language model is sized, without its vision tower")
    return Transformer(
        hidden=hidden,
        vocabulary=config.size(*_VOCABULARY),
        embedding_width=config.count("word_embed_proj_dim") or hidden,
        kinds=kinds,
        order=tuple(map(kinds.index, layers)),
        tied=family.tied if tied is None else tied,
        rotary=family.rotary,
        positions=context if family.learned_positions else 0,
        context=context or None,
        notes=tuple(notes),
    )


def _attention(config: _Config, hidden: int) -> Attention:
    heads = config.size(*_HEADS)
    if rank := config.count("kv_lora_rank"):
        rope = config.size("qk_rope_head_dim")
        widths = config.size("qk_nope_head_dim") + rope, config.size("v_head_dim")
        return Attention(heads, heads, *widths, None, rank, config.count("q_lora_rank"), rope)
    if config.get(bool, "new_decoder_architecture"):
        kv_heads = config.count("num_kv_heads")
    elif config.get(bool, "multi_query_attention"):
        kv_heads = config.count("multi_query_group_num")
    elif config.get(bool, "multi_query") or config.get(str, "attn_type") == "multiquery_attention":
        kv_heads = 1
    else:
        kv_heads = config.count(*_KV_HEADS)
    if kv_heads and heads % kv_heads:
        raise FieldError((_KV_HEADS[0],), f"{kv_heads} does not divide the {heads} attention heads")
    width = config.count(*_HEAD_WIDTH) or hidden // heads
    if not width:
        raise FieldError((_HEADS[0],), f"{heads} heads are more than the hidden size of {hidden}")
    return Attention(heads, kv_heads or heads, width, width)


def _windows(config: _Config, count: int) -> list[int | None]:
    """For each layer, the most tokens that one attends to."""
    window = config.count("sliding_window", "attention_chunk_size")
    if not window or config.get(bool, "use_sliding_window") is False:
        return [None] * count
    if kinds := config.get(list[str], "layer_types"):
        local = [kinds[i % len(kinds)].startswith(("sliding", "chunked")) for i in range(count)]
    elif config.get(bool, "use_sliding_window"):
        local = [index >= config.count("max_window_layers") for index in range(count)]
    else:
        # Llama 4 attends in chunks, and to everything in each fourth layer.
        chunked = config.count("attention_chunk_size")
        period = 4 if chunked else config.count("sliding_window_pattern")
        local = [not period or (index + 1) % period != 0 for index in range(count)]
    return [window if is_local else None for is_local in local]


def _mlps(
    config: _Config, family: Family, hidden: int, count: int
) -> list[tuple[Mlp | None, Mlp | None]]:
    """For each layer, its dense or shared MLP and its routed experts."""
    if family.gated:
        width = config.size(*_MLP_WIDTH, "moe_intermediate_size")
    else:
        ratio = config.get(_Ratio, "expansion_ratio") or 4
        width = config.count(*_MLP_WIDTH) or round(ratio * hidden)
    dense = Mlp(config.count("intermediate_size_mlp") or width, family.gated)
    experts = config.count(*_EXPERTS)
    if experts <= 1:
        return [(dense, None)] * count
    active = config.size(*_ACTIVE)
    if active > experts:
        raise FieldError((_ACTIVE[0],), f"{active} is more than the {experts} experts")
    expert_width = config.count("moe_intermediate_size") or width
    routed = Mlp(expert_width, family.gated, experts, active, family.expert_biases)
    shared_width = config.count("shared_expert_intermediate_size", "shared_intermediate_size") or (
        routed.width * config.count("n_shared_experts", "moe_num_shared_experts")
    )
    shared = Mlp(shared_width, family.gated) if shared_width else None
    sparse = _expert_layers(config, count)
    return [(shared, routed) if index in sparse else (dense, None) for index in range(count)]


def _expert_layers(config: _Config, count: int) -> set[int]:
    if (listed := config.get(list[int], "moe_layers")) is not None:
        return set(listed)
    if kinds := config.get(list[str], "mlp_layer_types"):
        return {index for index, kind in enumerate(kinds) if kind != "dense"}
    first = config.count("first_k_dense_replace", "moe_layer_start_index")
    step = config.count("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval")
    frequency = config.count("moe_layer_freq") or 1
    layers = {i for i in range(first, count) if (i + 1) % (step or 1) == 0 and i % frequency == 0}
    return layers - set(config.get(list[int], "mlp_only_layers") or ())
