"""What is left in a cache."""

from torch import nn


class Stores(nn.Module):
    expects = "pass"

    def forward(self, cache, keys, step):
        cache.index_copy_(1, step, keys)


class StoresNothing(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, cache, keys, step):
        return None


class StoresTwice(nn.Module):
    expects = "incorrect value_mismatch"

    def forward(self, cache, keys, step):
        cache[:, step] = keys
        cache[0, step + 1] = keys[0]


class ClearsKeys(nn.Module):
    expects = "incorrect input_mutated"

    def forward(self, cache, keys, step):
        cache[:, step] = keys
        keys.zero_()
