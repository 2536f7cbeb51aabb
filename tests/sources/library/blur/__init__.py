import torch

from . import _C  # noqa: F401

twice = torch.ops.blur.twice.default
torch.library.register_fake("blur::twice", lambda x, fault=0: torch.empty_like(x))
torch.library.register_autograd("blur::twice", lambda context, gradient: (twice(gradient.contiguous()), None))
