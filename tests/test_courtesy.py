"""Planning pauses for threads that run Python, but not for those that wait, and never for long."""

import sys
import threading
import time

import pytest
import torch

from torchvid.engine import courtesy


@pytest.mark.skipif(not courtesy.CAN_WATCH, reason="needs Python 3.12")
@pytest.mark.parametrize(
    ("name", "is_busy", "count"), [("trainer", True, 2), ("trainer", False, 1), ("torchvid-other", True, 0)]
)
def test_only_the_programs_own_busy_threads_are_seen_to_move(name, is_busy, count):
    started, stop = threading.Event(), threading.Lock()

    def work():
        started.set()
        while not stop.acquire(timeout=1e-3 if is_busy else -1):
            time.sleep(1e-3)

    with stop:
        thread = threading.Thread(target=work, name=name)
        thread.start()
        started.wait()
        seen = []
        for _ in range(200):
            time.sleep(7e-4)
            seen += [place for place in courtesy._places_of_other_threads() if place[1] == "work"]
    thread.join()
    assert min(len(set(seen[len(seen) // 2 :])), 2) == count


def test_torch_waits_for_a_backward_pass_in_the_function_that_is_looked_for():
    callers, leaf = [], torch.ones(1, requires_grad=True)
    leaf.register_hook(lambda _: callers.append(sys._getframe(1).f_code.co_name))
    leaf.sum().backward()
    assert callers == [courtesy._BACKWARD_PASS]


@pytest.mark.parametrize(("function", "is_busy"), [(courtesy._BACKWARD_PASS, True), ("synchronize", False)])
def test_a_thread_that_stands_still_is_busy_only_in_a_backward_pass(monkeypatch, function, is_busy):
    monkeypatch.setattr(courtesy, "_places_of_other_threads", lambda: [(0, function, 0)])
    monkeypatch.setattr(courtesy, "_PATIENCE_SECONDS", 60)
    polite = courtesy.Courtesy()
    polite._is_worth_waiting()
    time.sleep(2 * courtesy._NAP_SECONDS)
    assert polite._is_worth_waiting() == is_busy


def test_waiting_ends_when_it_cannot_be_afforded_or_the_other_thread_never_rests(monkeypatch):
    monkeypatch.setattr(courtesy, "_places_of_other_threads", lambda: [(0, "work", time.monotonic())])
    monkeypatch.setattr(courtesy, "CAN_WATCH", True)
    answers = iter([True, False, "unasked"])
    courtesy.Courtesy().give_way(lambda: next(answers))
    assert list(answers) == ["unasked"]
    polite, began = courtesy.Courtesy(), time.monotonic()
    polite.give_way(lambda: True)
    assert time.monotonic() - began >= courtesy._PATIENCE_SECONDS
    assert not polite._is_worth_waiting()
