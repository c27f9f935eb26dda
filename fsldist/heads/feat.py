"""FEAT: the class means attend to each other before the nearest is taken. Train it with `--init`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.common.errors import UserError
from fsldist.heads.base import Head, State, class_means, pooled, positive, squared_distances
from fsldist.settings.bounds import Share, Weight

ATTENTION_DROPOUT = 0.1
MOST_CHANNELS = 4096


class FEAT(Head):
    """`P′ = LayerNorm(P + Dropout(FC(softmax(QKᵀ / √d) V)))`, and logits are `−‖z − p′‖² / temperature`.

    In training, each class's support images and queries also attend to each other. All are then classified by the
    centres of the results, at `class_temperature`, and that loss counts with the weight `balance`.
    """

    paper = "Ye et al. 2020", "https://arxiv.org/abs/1812.03664"

    def __init__(
        self,
        channels: int,
        temperature: float = 64.0,
        class_temperature: float = 64.0,
        balance: Weight = 0.1,
        dropout: Share = 0.5,
    ) -> None:
        super().__init__()
        positive(temperature=temperature, class_temperature=class_temperature)
        if channels > MOST_CHANNELS:
            raise UserError(f"FEAT takes features of up to {MOST_CHANNELS:,} channels, and these have {channels:,}.")
        self.temperature, self.class_temperature, self.balance = temperature, class_temperature, balance
        self.query_key_value = nn.Linear(channels, 3 * channels, bias=False)
        self.out, self.dropout, self.norm = nn.Linear(channels, channels), nn.Dropout(dropout), nn.LayerNorm(channels)
        for layer in (self.query_key_value, self.out):
            nn.init.normal_(layer.weight, std=channels**-0.5)

    def adapted(self, x: Tensor, may_attend: Tensor | None = None) -> Tensor:
        q, k, v = self.query_key_value(x).chunk(3, dim=2)
        scores = q @ k.mT / x.shape[2] ** 0.5
        if may_attend is not None:
            scores = scores.masked_fill(~may_attend, -torch.inf)
        attention = F.dropout(scores.softmax(dim=2), ATTENTION_DROPOUT, self.training)
        return self.norm(x + self.dropout(self.out(attention @ v)))

    def condition(self, support: Tensor, members: Tensor) -> State:
        return {"prototypes": self.adapted(class_means(pooled(support), members))}

    def classify(self, state: State, query: Tensor) -> Tensor:
        return squared_distances(pooled(query), state["prototypes"]) / -self.temperature

    def extra_loss(self, support: Tensor, members: Tensor, query: Tensor, query_members: Tensor) -> Tensor:
        x = pooled(torch.cat([support, query], dim=1))
        classes = torch.cat([members, query_members], dim=1).to(x.dtype)
        centres = class_means(self.adapted(x, may_attend=classes @ classes.mT > 0), classes)
        return self.balance * F.cross_entropy(squared_distances(x, centres).mT / -self.class_temperature, classes.mT)
