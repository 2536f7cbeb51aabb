"""Structures and types."""

import torch
from torch import nn


class Rewritten(nn.Module):
    expects = "pass"

    def forward(self, table, rows, keep, factor):
        picked = factor * table.index_select(0, rows)
        return {
            "more": [picked.max(1).indices, (len(rows),)],
            "masked": torch.where(keep, picked, -torch.inf),
        }


class LargeForInfinite(nn.Module):
    expects = "incorrect nonfinite_mismatch"

    def forward(self, table, rows, keep, factor):
        picked = factor * table.index_select(0, rows)
        return {"more": [picked.argmax(1), (len(rows),)], "masked": torch.where(keep, picked, -1e30)}


class WrongIndex(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, table, rows, keep, factor):
        picked = factor * table.index_select(0, rows)
        return {
            "more": [picked[:, :16].argmax(1), (len(rows),)],
            "masked": torch.where(keep, picked, -torch.inf),
        }
