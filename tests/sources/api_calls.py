"""Builds api.cpp and tabulates what each call returns or raises."""

import sys
from pathlib import Path

import torch
from torch.utils.cpp_extension import load_inline

api = load_inline("api", (Path(__file__).parent / "api.cpp").read_text())
x = torch.arange(6.0).view(2, 3) / 4
bumped = x.clone()
CALLS = [
    *((name, x) for name in ("metadata", "allocate", "operate", "literals", "mixed", "made_tuple")),
    *(("twice", x.to(dtype)) for dtype in (torch.float64, torch.float16, torch.bfloat16, torch.int32)),
    *(("twice", wrong) for wrong in (None, 3, [x])),
    ("twice",),
    ("shift", x, None, (1, 2)),
    ("shift", x, x, [0, 1]),
    ("shift", x, x, (5, 1)),
    ("scalars", 1, 2, True, "abc", [4, 5]),
    ("scalars", True, x[0, 1], 0, b"", x.shape),
    ("scalars", 1.5, 2, True, "", [1]),
    ("scalars", 2**40, 2, True, "", [1]),
    ("scalars", 1, 2, True, "", []),
    ("ragged",),
    ("lambda", x, 1),
    ("lambda", x, {"dim": 1}),
    ("affine", x),
    ("affine", x, 3, x),
    ("affine", x, {"bias": x}),
    ("affine", {"gain": 0.5, "x": x}),
    ("affine", {"gain": 0.5}),
    ("affine", x, 3, {"gain": 3}),
    ("affine", x, {"offset": 1}),
    ("through_pointer", 2.5),
    ("through_pointer", x),
    *((name, x, how) for name in ("fail", "fail_wrapped", "fail_raw") for how in range(8)),
    ("fail_too", 3, 7),
    ("stolen",),
    ("weigh", x, None, 2, [3, 2]),
    ("weigh", x, x, 0.5, (6,), {"word": "abc"}),
    ("weigh", x, None, -1, [6]),
    ("weigh", x, None, "2", [6]),
    ("weigh", x.to("meta"), None, 2, [6]),
    ("bump", bumped, [x]),
    ("bump", bumped, [x], 3),
    ("inferred", bumped, True, torch.float64),
]


def outcome(name, *arguments):
    """Make a call. A dict at the end holds its keyword arguments."""
    named = arguments[-1] if arguments and isinstance(arguments[-1], dict) else {}
    try:
        return repr(
            getattr(api if hasattr(api, name) else torch.ops.api, name)(
                *arguments[: len(arguments) - bool(named)], **named
            )
        )
    except Exception as error:
        # Only a check's own message is the user's text.
        own = name.startswith("fail") and arguments[1] in (0, 1, 4, 5)
        return type(error).__name__ + (f": {error}" if own else "")


TABLE = [outcome(*call) for call in CALLS]
CALLS.append(("schema",))
TABLE.append(str(torch.ops.api.inferred.default._schema))
CALLS.append(("names",))
TABLE.append(repr((api.__name__, api.affine.__module__, api.__name__ in sys.modules)))
