"""Small models, and jobs given by them."""

from pathlib import Path

from hocket.formats.schema import validate
from hocket.training.document import TrainingEntry

MODELS = Path(__file__).parents[2] / "examples/models"
DENSE = {
    "model_type": "llama",
    "num_hidden_layers": 8,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
}
EXPERTS = DENSE | {"model_type": "mixtral", "num_local_experts": 16, "num_experts_per_tok": 2}


def job_of(model=DENSE, gpu="H100-80", server=None, measured=None, **settings):
    """Each of `settings` goes to `parallel` or to `training`, whichever has that key."""
    degrees = ("tp", "pp", "dp", "cp", "ep", "etp", "interleave", "zero", "layers")
    parallel = {key: settings.pop(key) for key in degrees if key in settings}
    training = {"sequence": 4096, "global_batch": 64} | settings
    keys = {"model": model, "gpu": gpu, "parallel": parallel, "training": training}
    keys |= {"server": server, "measured_iteration": measured}
    return validate(TrainingEntry, keys).training_job(MODELS)
