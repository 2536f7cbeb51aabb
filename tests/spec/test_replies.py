"""Finding the code in a language model's reply."""

import pytest
from conftest import codes
from hypothesis import given
from hypothesis import strategies as st

from harness.spec.replies import extract_code

HELPER = "import torch\ndef twice(x):\n    return x + x"
MODEL = "class ModelNew(torch.nn.Module):\n    def forward(self, x):\n        return twice(x)"
WHOLE = f"{HELPER}\n{MODEL}"
DRAFT = WHOLE.replace("x + x", "x")


def fenced(code, language="python"):
    return f"```{language}\n{code}\n```\n"


REPLIES = {
    "helpers first": f"First:\n{fenced(HELPER)}Then:\n{fenced(MODEL)}",
    "helpers among other blocks": fenced("pip install torch", "bash") + fenced(HELPER) + fenced(MODEL),
    "a draft in its reasoning": f"<think>\n{fenced(DRAFT)}No.\n</think>\n{fenced(WHOLE)}",
    "reasoning without its opening tag": f"Maybe\n{fenced(DRAFT)}</think>\n{WHOLE}",
    "a draft before it": f"{fenced(DRAFT)}That is wrong. Instead:\n{fenced(WHOLE)}",
    "a recap": f"{fenced(WHOLE)}In short:\n{fenced(MODEL)}",
    "an abridged recap": fenced(WHOLE) + fenced("class ModelNew(nn.Module):\n    def forward(self, y): ..."),
    "a use after it": fenced(WHOLE) + fenced("print(ModelNew()(torch.ones(no_such_size)))"),
    "a fence that opens mid-line": f"Here it is: {fenced(WHOLE)}",
    "a fence that closes mid-line": f"```python\n{WHOLE}``` That is all.",
    "in a list": "1. The code:\n" + "".join(f"   {line}\n" for line in fenced(WHOLE).splitlines()),
    "no closing fence": f"```python\n{WHOLE}",
}


@pytest.mark.parametrize("reply", REPLIES)
def test_the_answer_is_found(reply):
    found, names = extract_code(REPLIES[reply]), {}
    exec(found.source, names)
    assert (names["ModelNew"]()(3), found.is_cut_off) == (6, False)


@given(st.integers(1, WHOLE.index("return twice")), st.sampled_from(["", fenced(HELPER)]))
def test_a_reply_that_stops_early_is_cut_off(length, before):
    assert extract_code(f"Here it is:\n{before}```python\n{WHOLE[:length]}").is_cut_off


@given(
    st.lists(st.sampled_from(["```", "```python", "~~~", "<think>", "</think>", "\n", " x", HELPER, MODEL]))
)
def test_any_reply_gives_lines_of_its_own(parts):
    text = "".join(parts)
    assert all(line.strip() in text for line in extract_code(text).source.split("\n"))


@pytest.mark.parametrize("reply", [f"```python\n{WHOLE[:-20]}", f"<think>\n{fenced(DRAFT)}But"])
def test_a_reply_that_was_cut_off_is_told_so(verdict, reply):
    result = verdict(reply)
    assert (result.status, codes(result)) == ("compile_error", ["truncated_reply"])
