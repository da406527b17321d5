"""Ordinary training in well-known frameworks, which knows nothing of Hocket.

The arguments are the name of a function here, and the number of steps.
"""

import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from wire import print_step


def tiny_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 1024}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, num_attention_heads=4, **sizes))


def trainer(steps):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Printer(TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            if "loss" in logs:
                print_step(logs["loss"])

    tokens = torch.randint(1024, (256, 16))
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            lr_scheduler_type="constant",
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
            ddp_backend="gloo",
        )
        examples = [{"input_ids": each, "labels": each} for each in tokens]
        Trainer(tiny_llama(), arguments, train_dataset=examples, callbacks=[Printer()]).train()


def zero_3(steps):
    import deepspeed

    # On a CPU it would first spend a minute compiling an operator that only inference uses.
    deepspeed.ops.__compatible_ops__ = {}
    deepspeed.init_distributed("gloo")
    model = tiny_llama()
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_clipping": 1.0,
        "zero_optimization": {
            "stage": 3,
            "stage3_param_persistence_threshold": 1000,
            "stage3_max_reuse_distance": 0,
            "stage3_prefetch_bucket_size": 200_000,
            "reduce_bucket_size": 400_000,
        },
    }
    optimizer = torch.optim.AdamW(model.parameters())
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    torch.manual_seed(dist.get_rank())
    for _ in range(steps):
        tokens = torch.randint(1024, (2, 16))
        loss = engine(tokens, labels=tokens).loss
        engine.backward(loss)
        engine.step()
        print_step(loss.detach())


def summed(tensor, group):
    """A pair swaps and adds, which costs Gloo far less than its all-reduce does."""
    peer, other = dist.get_global_rank(group, 1 - group.rank()), torch.empty_like(tensor)
    for work in (dist.irecv(other, peer, group), dist.isend(tensor.contiguous(), peer, group)):
        work.wait()
    return tensor + other


class Summed(torch.autograd.Function):
    """Megatron-LM's pair of operators, which sum over a group on the way forward or back."""

    @staticmethod
    def forward(context, tensor, group, forward):
        context.group = None if forward else group
        return summed(tensor, group) if forward else tensor.view_as(tensor)

    @staticmethod
    def backward(context, gradient):
        return summed(gradient, context.group) if context.group else gradient, None, None


class ShardedLayer(nn.Module):
    def __init__(self, width, group):
        super().__init__()
        self.group = group
        self.up, self.down = nn.Linear(width, 8, bias=False), nn.Linear(8, width, bias=False)

    def forward(self, inputs):
        hidden = self.up(Summed.apply(inputs, self.group, False)).relu()
        return inputs + 0.1 * Summed.apply(self.down(hidden), self.group, True)


def three_dimensional(steps):
    """Eight ranks. Those of the first stage make over 5,000 calls before they reduce gradients."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    microbatches, tokens, width = 32, 8, 1024
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2, 2, 2), mesh_dim_names=("pp", "dp", "tp"))
    stage, replica, shard = mesh.get_coordinate()
    layers = (40, 2)[stage]
    torch.manual_seed(2 * stage + shard)
    model = nn.Sequential(*(ShardedLayer(width, mesh.get_group("tp")) for _ in range(layers)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    pipeline = PipelineStage(model, stage, 2, torch.device("cpu"), group=mesh.get_group("pp"))
    schedule = Schedule1F1B(pipeline, microbatches, loss_fn=nn.functional.mse_loss)
    torch.manual_seed(replica)
    for _ in range(steps):
        inputs, losses = torch.randn(microbatches * tokens, width), []
        if stage == 0:
            schedule.step(inputs)
        else:
            schedule.step(target=inputs.roll(1, 1), losses=losses)
        group = mesh.get_group("dp")
        gradients = [torch.cat([p.grad.flatten() for p in each.parameters()]) for each in model]
        for work in [dist.all_reduce(each, group=group, async_op=True) for each in gradients]:
            work.wait()
        for layer, gradient in zip(model, gradients, strict=True):
            for parameter, part in zip(layer.parameters(), gradient.chunk(2), strict=True):
                parameter.grad = part.view_as(parameter) / 2
        optimizer.step()
        optimizer.zero_grad()
        print_step(sum(loss.detach() for loss in losses))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    globals()[sys.argv[1]](int(sys.argv[2]))
    # A rank that left early would close sockets whose bytes its peers have yet to print.
    dist.barrier()
    dist.destroy_process_group()
