"""`diff` pairs the steps of resumed jobs and of trimmed traces."""

import copy

import pytest
import torch
import transformers
from torch import nn

import torchtap
from commands import assert_error, cli

pytestmark = pytest.mark.usefixtures("own_torch_state")


def train(steps, saved=None, *, lose=None, save_at=3, foreach=False, rate=0.01):
    """Returns the trace, and the checkpoint from before step `save_at`."""
    torch.manual_seed(0)
    batches, checkpoint = torch.randn(9, 4, 8), None
    torch.manual_seed(saved is not None)
    with torchtap.record(values=True) as trace:
        model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2), nn.Linear(8, 1))
        optimizer = torch.optim.Adam(model.parameters(), rate, foreach=foreach)
        loaders = {"model": model.load_state_dict, "optimizer": optimizer.load_state_dict}
        for part, load in {**loaders, "generator": torch.set_rng_state}.items():
            if saved and part != lose:
                load(copy.deepcopy(saved[part]))
        for step in steps:
            loss = model(batches[step]).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
            if step + 1 == save_at:
                checkpoint = copy.deepcopy(
                    {
                        "model": model.state_dict(),
                        "optimizer": optimizer.state_dict(),
                        "generator": torch.get_rng_state(),
                    }
                )
        model.eval()(batches[8]).tolist()
    return trace, checkpoint


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize(("end", "paired"), [(6, 3), (5, 2), (8, 3)])
def test_a_resumed_job_agrees_with_the_steps_that_it_continues(end, paired, foreach):
    full, saved = train(range(6), foreach=foreach)
    resumed, _ = train(range(3, end), saved, foreach=foreach)
    report, back = full.diff(resumed), resumed.diff(full)
    assert (report.identical, back.identical) == (True, True), f"{report}{back}"
    assert [report.json[key] for key in ("pairing", "step_offset", "steps", "only_in_b")] == [
        "resumed",
        3,
        [[0, paired]],
        0,
    ]
    assert (back.json["step_offset"], back.json["steps"]) == (-3, [[3, 3 + paired]])
    assert f"steps 0 to {paired - 1} of run B with steps 3 to {paired + 2} of run A" in str(report)


def test_what_a_checkpoint_loses_is_where_the_runs_part():
    full, saved = train(range(6))
    report = full.diff(train(range(3, 6), saved, lose="optimizer")[0])
    assert (report.first.phase, report.first.step, report.json["a"]["step"]) == ("optimizer", 0, 3)
    assert report.json["parameter"] == "0.weight"
    report = full.diff(train(range(3, 6), saved, lose="generator")[0])
    assert (report.kind, report.first.module) == ("random_state", "1")
    report = full.diff(train(range(3), saved)[0])
    assert (report.kind, report.first.module, report.json["step_offset"]) == ("inputs", "0", 3)


def fit(name, **resuming):
    """It validates and logs before each checkpoint, and loads one batch ahead."""
    torch.manual_seed(0)
    sizes = {"n_layer": 1, "n_embd": 8, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(9, (16, 4))]
    options = transformers.TrainingArguments(
        name,
        per_device_train_batch_size=2,
        max_steps=6,
        logging_steps=3,
        save_steps=3,
        eval_strategy="steps",
        eval_steps=3,
        use_cpu=True,
        report_to=[],
        dataloader_pin_memory=False,
    )
    with torchtap.record(values=True) as trace:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=9, **sizes))
        transformers.Trainer(model, options, train_dataset=rows, eval_dataset=rows[:4]).train(
            **resuming
        )
    return trace


def test_a_trainer_that_resumes(folder):
    full, resumed = fit("full"), fit("resumed", resume_from_checkpoint="full/checkpoint-3")
    report = full.diff(resumed)
    assert (report.identical, report.json["step_offset"]) == (True, 3), str(report)
    assert report.json["matched"] > len(resumed) / 4


def test_a_logged_mean_that_starts_afresh_hides_no_difference_in_training():
    def run(weight, steps, rate):
        with torchtap.record(values=True) as trace:
            weight, total, saved = weight.clone().requires_grad_(), torch.zeros(()), None
            optimizer = torch.optim.SGD([weight])
            for step in steps:
                saved = weight.detach().clone() if step == 2 else saved
                optimizer.zero_grad()
                (loss := weight.square().sum()).backward()
                total.add_(loss.detach()).item()
                optimizer.param_groups[0]["lr"] = rate if step == 3 else 0.1
                optimizer.step()
        return trace, saved

    full, saved = run(torch.ones(2), range(5), 0.1)
    logged = full.diff(run(saved, range(2, 5), 0.1)[0])
    assert (logged.first.phase, logged.json["reaches"]["kind"]) == ("forward", "read_out")
    trained = full.diff(run(saved, range(2, 5), 0.2)[0])
    assert (trained.first.phase, trained.first.step) == ("optimizer", 1)


def test_the_user_can_pair_the_steps():
    full, saved = train(range(6))
    resumed, _ = train(range(3, 6), saved, lose="model")
    assert full.diff(resumed).json["pairing"] is None
    done = cli("diff", full.path, resumed.path, "--pair-steps", "4", "1")
    assert (done.returncode, done.stdout) == (1, str(full.diff(resumed, pair_steps=(3, 0))))
    assert "As asked, this compares steps 0 to 2 of run B with steps 3 to 5" in done.stdout
    assert "on 0.bias: its inputs differ" in done.stdout

    good, _ = train(range(3, 6), saved)
    assert not full.diff(good, pair_steps=(0, 0)).identical
    assert full.diff(good, step=1).json["steps"] == [[1, 2]]
    assert full.diff(good, step=1).identical
    for step in ("50", "9" * 15):
        assert_error(
            cli("diff", full.path, good.path, "--pair-steps", step, "0"), "holds steps 0 to 6"
        )
    with pytest.raises(ValueError, match="a step of each run"):
        full.diff(good, pair_steps=3)


def test_weights_that_stay_as_they_are_do_not_shift_the_steps():
    a, b = (train(range(4), rate=0.0)[0] for _ in range(2))
    assert (a.diff(b).identical, a.diff(b).json["pairing"]) == (True, None)


def test_a_job_that_begins_where_the_other_ends_cannot_be_compared():
    first, saved = train(range(3))
    second, _ = train(range(3, 6), saved)
    assert_error(
        cli("diff", first.path, second.path), "cannot tell", "run B begins with the weights"
    )


def walk(size, *, marks_steps, wrong=None):
    torch.manual_seed(0)
    x = torch.ones(4)
    with torchtap.record(values=True, max_size=size) as trace:
        for step in range(15_000):
            x = x + torch.randn(4) * (2 if step == wrong else 1)
            if marks_steps:
                torchtap.step()
        x.tolist()
    return trace


@pytest.mark.filterwarnings("ignore:.*--max-size")
@pytest.mark.parametrize("marks_steps", [True, False])
def test_trimmed_traces_are_compared_where_they_overlap(marks_steps):
    whole, short = walk(None, marks_steps=marks_steps), walk("1MB", marks_steps=marks_steps)
    for report in (whole.diff(short), short.diff(whole)):
        assert (report.identical, report.json["pairing"], report.json["extras"]) == (
            True,
            "trimmed",
            [],
        )
        assert len(short) - 4 <= report.json["matched"] < len(whole) / 2
    late = whole.diff(walk("1MB", marks_steps=marks_steps, wrong=14_990))
    assert (late.kind, late.first.op) == ("arguments", "aten::mul")

    early = walk("1MB", marks_steps=marks_steps, wrong=5)
    if marks_steps:
        assert "may diverge earlier" in str(whole.diff(early))
    else:
        with pytest.raises(torchtap.TraceError, match=r"cannot tell.*may have diverged earlier"):
            whole.diff(early)


def test_after_a_resume_a_step_is_given_with_its_run():
    full, saved = train(range(5))
    resumed, _ = train(range(3, 5), saved, lose="generator")
    assert "at step 0 of run B, " in str(full.diff(resumed))
