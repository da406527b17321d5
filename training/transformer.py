"""A decoder-only transformer, as the shapes of its matrices."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class Matrix(NamedTuple):
    """A weight matrix. Tensor parallelism divides its inputs, its outputs, or neither."""

    inputs: float
    outputs: float

    @property
    def size(self) -> float:
        return self.inputs * self.outputs


@dataclass(frozen=True)
class Attention:
    """Latent attention has a `kv_rank`, and its keys share `rope_width` values among all heads.

    A token attends to at most `window` tokens.
    """

    heads: int
    kv_heads: int
    key_width: float
    value_width: float
    window: int | None = None
    kv_rank: int = 0
    query_rank: int = 0
    rope_width: int = 0

    def query_values(self, tp: int = 1) -> float:
        return self.heads * self.key_width / tp

    def kv_values(self, tp: int = 1) -> float:
        """Where there are fewer key heads than GPUs, each GPU keeps a copy of one."""
        return max(1, self.kv_heads / tp) * (self.key_width + self.value_width)

    def output_values(self, tp: int = 1) -> float:
        return self.heads * self.value_width / tp

    def matrices(self, hidden: int, tp: int = 1) -> list[Matrix]:
        output = Matrix(self.output_values(tp), hidden)
        if not self.kv_rank:
            return [Matrix(hidden, self.query_values(tp) + self.kv_values(tp)), output]
        return [
            Matrix(hidden, self.query_rank + self.kv_rank + self.rope_width),
            Matrix(self.query_rank or hidden, self.query_values(tp)),
            Matrix(self.kv_rank, self.kv_values(tp) - self.heads * self.rope_width / tp),
            output,
        ]

    def reach(self, sequence: int) -> int:
        return min(sequence, self.window or sequence)

    def score_flops(self, keys: float) -> float:
        """Forward FLOPs for one token to attend to `keys` others."""
        return 2 * keys * self.heads * (self.key_width + self.value_width)


@dataclass(frozen=True)
class Mlp:
    """A token passes through `active` of the `experts`. A dense MLP is one expert of one.

    `biased` experts add a bias to their output, which no framework fuses into the product.
    """

    width: int
    gated: bool
    experts: int = 1
    active: int = 1
    biased: bool = False

    def matrices(self, hidden: int, tp: int = 1) -> list[Matrix]:
        """The matrices of one expert."""
        width = self.width / tp
        return [Matrix(hidden, (1 + self.gated) * width), Matrix(width, hidden)]

    def expert_parameters(self, hidden: int, tp: int = 1) -> float:
        return (2 + self.gated) * hidden * self.width / tp


@dataclass(frozen=True)
class Layer:
    """Every token passes through `dense`, which beside `routed` experts is the shared one."""

    attention: Attention
    dense: Mlp | None
    routed: Mlp | None = None

    def dense_matrices(self, hidden: int, tp: int = 1) -> list[Matrix]:
        mlp = self.dense.matrices(hidden, tp) if self.dense else []
        router = [Matrix(hidden, self.routed.experts)] if self.routed else []
        return self.attention.matrices(hidden, tp) + mlp + router

    def dense_parameters(self, hidden: int, tp: int = 1) -> float:
        """The parameters outside the routed experts, with two norms. Biases are left out."""
        return sum(matrix.size for matrix in self.dense_matrices(hidden, tp)) + 2 * hidden

    def routed_parameters(self, hidden: int, tp: int = 1) -> float:
        return self.routed.experts * self.routed.expert_parameters(hidden, tp) if self.routed else 0

    def active_weights(self, hidden: int) -> float:
        """The entries of the matrices that multiply each token."""
        routed = self.routed.active * self.routed.expert_parameters(hidden) if self.routed else 0
        return sum(matrix.size for matrix in self.dense_matrices(hidden)) + routed


@dataclass(frozen=True)
class Transformer:
    """Layer i is `kinds[order[i]]`, so that each kind of layer is priced once.

    `context` is the longest sequence that the model takes, and `positions` counts its learned
    position embeddings. `embedding_width` differs from `hidden` where a projection joins the two.
    `notes` says what of the original model is left out.
    """

    hidden: int
    vocabulary: int
    embedding_width: int
    kinds: tuple[Layer, ...]
    order: tuple[int, ...]
    tied: bool = False
    rotary: bool = True
    positions: int = 0
    context: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def layers(self) -> int:
        return len(self.order)

    @property
    def heads(self) -> int:
        return self.kinds[0].attention.heads

    @property
    def experts(self) -> int:
        return max(kind.routed.experts if kind.routed else 1 for kind in self.kinds)

    @property
    def table_parameters(self) -> int:
        """The parameters of the token embedding, which the output head has as well."""
        projection = self.embedding_width * self.hidden * (self.embedding_width != self.hidden)
        return self.vocabulary * self.embedding_width + projection

    @cached_property
    def parameters(self) -> int:
        hidden = self.hidden
        each = [k.dense_parameters(hidden) + k.routed_parameters(hidden) for k in self.kinds]
        shared = self.vocabulary * self.embedding_width * self.tied
        ends = 2 * self.table_parameters - shared + (self.positions + 1) * hidden
        return round(ends + sum(each[kind] for kind in self.order))

    @cached_property
    def active_parameters(self) -> int:
        """The parameters that multiply each token, which those of the input embedding do not."""
        each = [kind.active_weights(self.hidden) for kind in self.kinds]
        return round(self.table_parameters + sum(each[kind] for kind in self.order))

    def flops_per_token(self, sequence: int) -> float:
        """Model FLOPs as MFU counts them: no recomputation, and no discount for the causal mask."""
        each = [kind.attention.score_flops(kind.attention.reach(sequence)) for kind in self.kinds]
        return 6 * self.active_parameters + 3 * sum(each[kind] for kind in self.order)
