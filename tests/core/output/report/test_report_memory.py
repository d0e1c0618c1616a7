"""The Memory view in Chromium."""

import pytest
import torch
from torch import nn

import torchtap
from pages import chosen_index, make_page, run_of
from torchtap import _core

MARKUP = "<img src=x>"


@pytest.fixture(scope="module")
def leaking(tmp_path_factory):
    with torchtap.record(tmp_path_factory.mktemp("memory") / "net.ttap", memory=True) as trace:
        blocks = (nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64)) for _ in range(3))
        model, kept = nn.Sequential(), []
        model.add_module(MARKUP, nn.Sequential(*blocks))
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(5):
            optimizer.zero_grad()
            kept.append(model(torch.ones(500, 64)))
            kept[-1].sum().backward()
            optimizer.step()
    return trace, make_page(trace.path)


def shown_call(browser):
    return int(browser.text("aside [role=status]").split()[0].removeprefix("#"))


def test_each_moment_of_the_timelines_has_what_the_command_says_of_its_call(leaking):
    trace, page = leaking
    (device,) = run_of(page)["memory"]["devices"]
    for track in (device["whole_run"], device["peak_step"]):
        assert max(sum(moment["kinds"]) for moment in track["moments"]) == trace.memory().peak_bytes
        for at, moment in list(enumerate(track["moments"]))[::17]:
            (expected,) = trace.memory(at=moment["index"]).devices
            assert moment["kinds"] == list(expected.by_kind.values())
            assert (
                sum(band[2] for band in track["bands"] if band[0] <= at <= band[1])
                == expected.bytes
            )
    assert {moment["step"] for moment in device["peak_step"]["moments"]} == {4}


def test_a_click_on_the_timeline_lists_what_is_alive_then(browser, leaking):
    trace, page = leaking
    browser.open(page, "#view=memory")
    (device,) = trace.memory().devices
    assert browser.text("aside h2") == f"{_core.format_bytes(device.peak_bytes)} alive"
    assert shown_call(browser) == device.call.index
    assert "kept with its autograd graph" in browser.text(".memory")

    browser.click(".timeline")
    index = shown_call(browser)
    (then,) = trace.memory(at=index).devices
    assert then.call.step == 2
    assert browser.text("aside h2") == f"{_core.format_bytes(then.bytes)} alive"
    assert any(
        f"{MARKUP}.0.0.weight.exp_avg f32[64, 64]" in row for row in browser.texts(".alive tr")
    )
    browser.press("ArrowRight")
    assert shown_call(browser) > index

    browser.click("button", "by module")
    assert any(name.startswith(f"{MARKUP}.*.2") for name in browser.texts(".legend"))
    assert browser.texts("img") == []
    browser.click("button", "step of the peak")
    browser.click("aside a")
    assert chosen_index(browser) == device.call.index


def test_a_trace_without_memory_has_no_such_view(browser, tmp_path):
    with torchtap.record(tmp_path / "plain.ttap") as trace:
        torch.ones(1)
    browser.open(make_page(trace.path))
    assert "Memory" not in browser.texts("nav a")
