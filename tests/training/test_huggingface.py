import pytest

from hocket.formats.errors import InputError
from hocket.training.gpus import gpu_named
from hocket.training.huggingface import load_transformer, transformer_from_config
from support.models import DENSE, EXPERTS

# Published dimensions, each in its family's own keys, and published parameters in billions.
PUBLISHED = [
    ("gpt2 n_layer=48 n_embd=1600 n_head=25 n_positions=1024 vocab_size=50257", 1.558),
    (
        "opt num_hidden_layers=24 hidden_size=1024 num_attention_heads=16 ffn_dim=4096 "
        "word_embed_proj_dim=512 max_position_embeddings=2048 vocab_size=50272",
        0.331,
    ),
    ("mpt n_layers=32 d_model=4096 n_heads=32 expansion_ratio=4 vocab_size=50432", 6.65),
    ("bloom n_layer=70 n_embed=14336 num_attention_heads=112 vocab_size=250880", 176.2),
    ("falcon num_hidden_layers=32 hidden_size=4544 num_attention_heads=71 vocab_size=65024", 6.92),
    (
        "falcon num_hidden_layers=60 hidden_size=8192 num_attention_heads=128 num_kv_heads=8 "
        "new_decoder_architecture=true multi_query=true vocab_size=65024",
        41.3,
    ),
    (
        "gemma2 num_hidden_layers=42 hidden_size=3584 num_attention_heads=16 head_dim=256 "
        "num_key_value_heads=8 intermediate_size=14336 sliding_window=4096 vocab_size=256000",
        9.24,
    ),
    (
        "qwen2_moe num_hidden_layers=24 hidden_size=2048 num_attention_heads=16 num_experts=60 "
        "intermediate_size=5632 moe_intermediate_size=1408 shared_expert_intermediate_size=5632 "
        "num_experts_per_tok=4 vocab_size=151936",
        14.3,
    ),
    (
        "deepseek_v2 num_hidden_layers=27 hidden_size=2048 num_attention_heads=16 kv_lora_rank=512 "
        "qk_nope_head_dim=128 qk_rope_head_dim=64 v_head_dim=128 intermediate_size=10944 "
        "moe_intermediate_size=1408 n_routed_experts=64 n_shared_experts=2 num_experts_per_tok=6 "
        "first_k_dense_replace=1 vocab_size=102400",
        15.7,
    ),
    (
        "gpt_oss num_hidden_layers=36 hidden_size=2880 num_attention_heads=64 head_dim=64 "
        "num_key_value_heads=8 intermediate_size=2880 num_local_experts=128 experts_per_token=4 "
        "vocab_size=201088",
        116.8,
    ),
    (
        "llama4_text num_hidden_layers=48 hidden_size=5120 num_attention_heads=40 head_dim=128 "
        "num_key_value_heads=8 intermediate_size=8192 intermediate_size_mlp=16384 "
        "num_local_experts=128 num_experts_per_tok=1 interleave_moe_layer_step=2 vocab_size=202048",
        401,
    ),
    (
        "chatglm num_layers=28 hidden_size=4096 num_attention_heads=32 kv_channels=128 "
        "ffn_hidden_size=13696 multi_query_attention=true multi_query_group_num=2 "
        "padded_vocab_size=65024",
        6.24,
    ),
]


@pytest.mark.parametrize(("text", "billions"), PUBLISHED, ids=lambda value: str(value).split()[0])
def test_parameters_are_those_published(text, billions):
    family, *pairs = text.split()
    config = {"model_type": family} | dict(pair.split("=") for pair in pairs)
    assert transformer_from_config(config).parameters == pytest.approx(billions * 1e9, rel=0.005)


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("llama-3.1-8b", 8.03),
        ("llama-3.1-70b", 70.6),
        ("mixtral-8x7b", 46.7),
        ("qwen3-30b-a3b", 30.5),
        ("deepseek-v3", 671),
        ("llama-4-scout", 109),
    ],
)
def test_unedited_configs_are_read(shared, name, billions):
    model = load_transformer(shared / f"data/models/{name}.json")
    assert model.parameters == pytest.approx(billions * 1e9, rel=0.02)


def test_a_vision_model_is_sized_by_its_language_model_and_says_so():
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240}
    text |= {"num_hidden_layers": 34, "sliding_window": 1024}
    model = transformer_from_config({"model_type": "gemma3", "text_config": text})
    assert model.parameters == pytest.approx(3.88e9, rel=0.005)
    assert [model.kinds[kind].attention.window for kind in model.order[4:7]] == [1024, None, 1024]
    assert "only the language model" in model.notes[0]


def test_a_window_that_is_switched_off_does_not_count():
    config = DENSE | {"sliding_window": 1024}
    flops = [
        transformer_from_config(each).flops_per_token(8192)
        for each in (config, config | {"use_sliding_window": False}, DENSE)
    ]
    assert flops[0] < flops[1] == flops[2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba2"}, "'mamba2' is a state-space"),
        ({"model_type": "jamba"}, "'jamba' is a hybrid"),
        ({"model_type": "t5"}, "'t5' is an encoder-decoder"),
        ({"model_type": None, "architectures": ["BertForMaskedLM"]}, "'bert' is an encoder"),
        ({"model_type": "novel"}, "the architecture 'novel' is not modelled"),
        ({"model_type": "llama5"}, "the architecture 'llama5' is not modelled$"),
        ({"model_type": "nemotron-nas"}, "'nemotron_nas' is a model whose layers each have"),
        (
            {"model_type": "nemotron", "block_configs": [{"attention": {"no_op": True}}]},
            "block_configs: 'nemotron' is described layer by layer",
        ),
        (
            {"model_type": "llama", "num_hidden_layers": 2, "ffn_multipliers": [0.5, 4]},
            "ffn_multipliers: 'llama' is described layer by layer",
        ),
        ({"model_type": "nemotron", "hybrid_override_pattern": "M-M*"}, "is a hybrid"),
        ({"model_type": None, "state_size": 16}, "state_size: with no `model_type`"),
        ({"model_type": None}, "model_type: this is required, to tell whether the MLPs are gated"),
        ({"layer_types": ["linear_attention"]}, "hybrid with linear_attention layers"),
        ({"text_config": {"model_type": "lfm2"}}, "text_config.model_type: 'lfm2'"),
        ({"hidden_size": None}, "hidden_size: this is required"),
        ({"hidden_size": True}, "hidden_size: should not be true or false"),
        ({"num_hidden_layers": 10**6}, "at most 1024 layers"),
        ({"num_key_value_heads": 5}, "5 does not divide the 16 attention heads"),
        ({"num_experts_per_tok": 17}, "17 is more than the 16 experts"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        transformer_from_config(EXPERTS | change)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("h100", "H100-80"),
        ("NVIDIA H100 80GB HBM3", "H100-80"),
        ("A100-SXM4-80GB", "A100-80"),
        ("a100_40gb", "A100-40"),
        ("H200", "H200-141"),
        ("b200", "B200-180"),
        ("GH200", "GH-96"),
    ],
)
def test_gpus_go_by_their_usual_spellings(spelling, name):
    assert gpu_named(spelling) == name


@pytest.mark.parametrize("spelling", ["A100", "H100 PCIe", "H100-94", "L4"])
def test_another_gpu_is_never_taken_for_a_known_one(spelling):
    with pytest.raises(InputError, match=spelling):
        gpu_named(spelling)
