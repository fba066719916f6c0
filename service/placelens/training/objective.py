"""The loss functions of gradient descent."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from placelens.training.targets import Targets
from placelens.utils.arrays import IndexArray


class Objective:
    """Weighted cross-entropy, or in regression the squared error of the standardised target."""

    def __init__(self, targets: Targets) -> None:
        self.target_statistics = targets
        self.targets = torch.tensor(targets.values)
        self.settings = targets.settings
        # The sigmoid loss applies the class weights itself, to each term of a smoothed label.
        weights = targets.sample_weights if self.settings.loss == "sigmoid" else targets.loss_weights
        self.unit_weights = torch.from_numpy(weights).float()

    def compute_losses(self, outputs: Tensor, units: IndexArray) -> Tensor:
        """Returns losses of shape (members, units)."""
        targets = self.targets[units].to(outputs.device)
        weights = self.unit_weights[units].to(outputs.device)
        if not self.target_statistics.class_count:
            return (outputs[..., 0] - targets).square() / 2 * weights
        class_weights = None
        if self.settings.loss == "sigmoid":
            outputs = outputs * outputs.new_tensor([0, 1])  # the first logit stays 0: one sigmoid unit
            class_weights = outputs.new_tensor(self.target_statistics.class_weights)
        return weights * cross_entropy(
            outputs.transpose(1, 2),
            targets.expand(len(outputs), -1),
            weight=class_weights,
            reduction="none",
            label_smoothing=self.settings.label_smoothing,
        )

    def compute_validation_loss(self, outputs: Tensor, units: IndexArray) -> float:
        """Returns the loss after any calibration.

        Calibration corrects overconfidence later, so overconfidence must not trigger early stopping.
        """
        if not (self.settings.calibrate and outputs.isfinite().all()):
            return float(self.compute_losses(outputs[None], units).mean())
        return self.target_statistics.fit_calibration(outputs.numpy(), units).loss

    def compute_accuracy(self, outputs: Tensor, units: IndexArray) -> float:
        """Returns the accuracy of `outputs`, of shape (units, outputs), or NaN in regression."""
        return self.target_statistics.compute_accuracy(outputs.detach().cpu().numpy(), units)
