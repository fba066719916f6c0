"""torchmil's gated attention model, trained with Adam on padded batches."""

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torchmil.models import ABMIL


def pad_bags(bags: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the bags padded to one length, and the mask of their real rows."""
    rows = pad_sequence(bags, batch_first=True)
    return rows, torch.arange(rows.shape[1]) < torch.tensor([len(bag) for bag in bags])[:, None]


class TorchmilClassifier:
    """A binary classifier of `bags`, as the reference for accuracy and speed."""

    def __init__(self, bags: list[torch.Tensor], labels: np.ndarray, seed: int = 0) -> None:
        torch.manual_seed(seed)
        self.bags = bags
        self.labels = torch.tensor(labels).float()
        self.model = ABMIL(in_shape=(bags[0].shape[1],), att_dim=128, gated=True)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=1e-3, weight_decay=1e-4)

    def train_epoch(self, batch_size: int) -> None:
        for batch in torch.randperm(len(self.bags)).split(batch_size):
            rows, mask = pad_bags([self.bags[index] for index in batch.tolist()])
            _, losses = self.model.compute_loss(self.labels[batch], rows, mask)
            self.optimizer.zero_grad()
            sum(losses.values()).backward()
            self.optimizer.step()

    @torch.no_grad()
    def predict_labels(self, bags: list[torch.Tensor]) -> np.ndarray:
        return (self.model(*pad_bags(bags)) > 0).numpy()
