"""Both ends of the worker's protocol agree, and a reply of the wrong type is refused."""

import contextlib
import socket
from typing import get_type_hints

import pytest
import torch
from conftest import BRIEF, DOUBLING
from pydantic import ValidationError

from harness import targets
from harness.clients.model import ModelClient
from harness.process.channel import Channel
from harness.spec.formats import load_problem
from harness.spec.job import no_progress
from harness.worker import protocol
from harness.worker.call import Call, CallReport, Output, Outputs, Placement
from harness.worker.caller import Caller
from harness.worker.models import Models
from harness.worker.protocol import Request
from harness.worker.server import Memory, Tools, Worker, handlers_of
from harness.worker.tensors import split_inputs
from harness.worker.tracer import Tracer

PARTS = (Worker, Models, Caller, Tracer, Memory, Tools)
REQUESTS = [each for kind in Request.__subclasses__() for each in kind.__subclasses__() or [kind]]


@pytest.mark.parametrize("kind", REQUESTS, ids=lambda kind: kind.__name__)
def test_a_request_has_one_handler_that_returns_its_reply(kind):
    (handler,) = filter(None, (handlers_of(object.__new__(part)).get(kind) for part in PARTS))
    assert get_type_hints(handler)["return"] == kind.reply_type


def test_one_request_carries_many_calls(runtime, write):
    problem, target = load_problem(write("problem.py", DOUBLING)), targets.cpu()
    worker = runtime.start_worker(problem, None, BRIEF, target, no_progress)
    with contextlib.closing(ModelClient(worker, target)) as client:
        worker.post(protocol.Load(problem, None, {}, 0))
        client.construct("main", {}, 0)
        given = [torch.randn(size) for size in (3, 5000, 0, 7)]
        results = client.run_all([(Call("main", True), split_inputs([x], target, "fp32")) for x in given])
        assert [each.first_output.tolist() for each in results if each.first_output is not None] == [
            (x * 2).tolist() for x in given if len(x)
        ]
        assert results[2].tensors["output"].shape == (0,)


def round_trip(message, kind):
    sender, receiver = socket.socketpair()
    with sender, receiver:
        Channel(sender).send_json(message)
        return Channel(receiver).receive_json(kind)


@pytest.mark.parametrize("value", [True, 1, 1.0, float("inf"), 2**70, "1", "\ud800", None])
def test_an_output_arrives_as_it_was_sent(value):
    outputs = [
        Output("output[0]", value=value),
        Output("output[1]", Placement("torch.int8", (2,), (1,), 0, 2), "cpu"),
    ]
    report = CallReport(Outputs(outputs, 2, True), ms=0.5)
    assert repr(round_trip([report], protocol.Run.reply_type)[0].outputs) == repr(report.outputs)


@pytest.mark.parametrize("ms", [-1, float("nan"), float("inf"), "soon", None])
def test_a_time_that_is_no_time_is_refused(ms):
    with pytest.raises(ValidationError):
        round_trip([CallReport(Outputs([], 0, True), ms=ms)], protocol.Run.reply_type)
