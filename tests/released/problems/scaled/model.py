import torch

size = 64
factor = 2.0
shape = (1, -1)


class Model(torch.nn.Module):
    def forward(self, x, y):
        return (x * factor + y).view(shape)


def get_inputs():
    return [torch.randn(size), torch.rand(size)]


def get_init_inputs():
    return []
