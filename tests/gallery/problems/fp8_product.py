"""A product of fp8 matrices, in fp32 and rounded to fp8 again."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, a, b):
        product = a.float() @ b.float() / 16
        return product, product.to(torch.float8_e4m3fn)


def get_inputs():
    return [torch.randn(shape).to(torch.float8_e4m3fn) for shape in ((48, 768), (768, 80))]


def get_init_inputs():
    return []
