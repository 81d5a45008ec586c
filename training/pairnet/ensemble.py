"""Several pair networks on the same inputs, as one."""

from collections.abc import Sequence

from torch import Tensor, nn


class Ensemble(nn.Module):
    """Returns the mean of the logits of `members`."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, *inputs: Tensor, **named_inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs = zip(*(member(*inputs, **named_inputs) for member in self.members), strict=True)
        same, by_residue = (sum(logits[1:], logits[0]) / len(logits) for logits in outputs)
        return same, by_residue
