"""The values of `model_type` that Hocket models, and what their config files leave unsaid."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Family:
    """`defaults` stand in for keys that a file omits, as the family's own code would have them."""

    gated: bool = True
    tied: bool = False
    rotary: bool = True
    learned_positions: bool = False
    expert_biases: bool = False
    defaults: Mapping[str, object] = field(default_factory=dict)

    def having(self, **defaults: object) -> "Family":
        return replace(self, defaults={**self.defaults, **defaults})


LLAMA = Family()
GPT2 = Family(gated=False, tied=True, rotary=False, learned_positions=True)
_TIED = Family(tied=True)
_NEOX = Family(gated=False)
_ALIBI = Family(gated=False, tied=True, rotary=False)
_GEMMA = _TIED.having(head_dim=256)

FAMILIES: Mapping[str, Family] = {
    **dict.fromkeys(("gpt2", "gpt_sw3", "gpt_neo", "opt", "biogpt"), GPT2),
    **dict.fromkeys(("bloom", "mpt", "xglm"), _ALIBI),
    **dict.fromkeys(
        (
            "gpt_neox",
            "gptj",
            "codegen",
            "phi",
            "nemotron",
            "persimmon",
            "arcee",
            "apertus",
            "jais2",
        ),
        _NEOX,
    ),
    **dict.fromkeys(
        (
            *("llama", "mistral", "ministral", "ministral3", "mixtral", "phi3", "phimoe"),
            *("qwen2", "qwen2_moe", "qwen3_moe", "qwen2_vl", "qwen2_5_vl", "qwen3_vl_moe"),
            *("olmo", "olmo2", "olmo3", "olmoe", "flex_olmo", "stablelm", "helium", "seed_oss"),
            *("granite", "granitemoe", "granitemoeshared", "glm", "glm4", "glm4_moe", "chatglm"),
            *("deepseek", "deepseek_v2", "deepseek_v3", "kimi_k2", "dots1", "dbrx"),
            *("internlm", "internlm2", "internlm3", "baichuan", "exaone", "exaone4"),
            *("hunyuan_v1_dense", "minimax_m2", "glm4_moe_lite", "solar_open", "bitnet", "cwm"),
        ),
        LLAMA,
    ),
    **dict.fromkeys(("qwen3", "qwen3_vl"), LLAMA.having(head_dim=128)),
    **dict.fromkeys(("cohere", "smollm3", "ernie4_5", "ernie4_5_moe", "minicpm"), _TIED),
    "cohere2": _TIED.having(sliding_window_pattern=4),
    "gpt_oss": Family(expert_biases=True),
    "gpt_bigcode": GPT2.having(multi_query=True),
    "falcon": Family(gated=False, tied=True).having(multi_query=True),
    "starcoder2": Family(gated=False, tied=True),
    "gemma": _GEMMA,
    "vaultgemma": _GEMMA,
    "gemma2": _GEMMA.having(sliding_window_pattern=2),
    "gemma3": _GEMMA.having(
        sliding_window_pattern=6, vocab_size=262_208, num_attention_heads=8, num_key_value_heads=4
    ),
    "llama4": LLAMA.having(n_shared_experts=1),
}

# A vision model's file keeps only those keys of its language model that differ from these.
NESTED_DEFAULTS: Mapping[str, Mapping[str, object]] = {
    "llama": {
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "vocab_size": 32000,
    },
    "mistral": {
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 32000,
    },
}

_UNMODELLED = {
    "a state-space or recurrent model": "mamba mamba2 falcon_mamba rwkv rwkv5 rwkv6 rwkv7 xlstm",
    "a hybrid of attention and other layers": (
        "jamba bamba zamba zamba2 nemotron_h falcon_h1 granitemoehybrid qwen3_next qwen3_5 "
        "recurrent_gemma lfm2 minimax minimax_text_01 kimi_linear qwen3_5_moe"
    ),
    "a model whose layers each have their own shapes": "nemotron_nas deci openelm",
    "an encoder-decoder model": "t5 mt5 umt5 t5gemma bart mbart whisper marian switch_transformers",
    "an encoder": "bert roberta xlm_roberta distilbert deberta deberta_v2 modernbert electra vit",
    "a model with cross-attention": "mllama mllama_text_model",
}
UNMODELLED: Mapping[str, str] = {
    name: what for what, names in _UNMODELLED.items() for name in names.split()
}
