"""Optimizer steps on tensors that the caller owns, so that a checkpoint is a flat dict of tensors."""

from typing import NamedTuple

from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd


class OptimizerConfig(NamedTuple):
    """The settings of one group of parameters."""

    name: str  # "adamw", "adam" or "sgd"
    learning_rate: float
    weight_decay: float
    momentum: float  # SGD's momentum, or Adam's first beta
    epsilon: float = 1e-8


def apply_optimizer(config: OptimizerConfig, gradients: dict[str, Tensor], state: dict[str, Tensor]) -> None:
    """Updates `now.NAME`, `moment.NAME`, `square.NAME` and `step.NAME` in `state` for each of `gradients`.

    It uses the functional optimizers: the classes in `torch.optim` spend seconds importing a compiler.
    """

    def get_state_tensors(prefix: str) -> list[Tensor]:
        return [state[f"{prefix}.{name}"] for name in gradients]

    if config.name == "sgd":
        sgd(
            params=get_state_tensors("now"),
            d_p_list=list(gradients.values()),
            momentum_buffer_list=[*get_state_tensors("moment")],
            lr=config.learning_rate,
            weight_decay=config.weight_decay,
            momentum=config.momentum,
            dampening=0,
            nesterov=False,
            maximize=False,
        )
        return
    adam(
        params=get_state_tensors("now"),
        grads=list(gradients.values()),
        exp_avgs=get_state_tensors("moment"),
        exp_avg_sqs=get_state_tensors("square"),
        max_exp_avg_sqs=[],
        state_steps=get_state_tensors("step"),
        lr=config.learning_rate,
        weight_decay=config.weight_decay,
        decoupled_weight_decay=config.name == "adamw",
        beta1=config.momentum,
        beta2=0.999,
        eps=config.epsilon,
        fused=True,
        amsgrad=False,
        maximize=False,
    )
