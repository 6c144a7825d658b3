import pytest
import torch

from looktwice.train.classifier import config as classifier
from looktwice.train.common import loop
from looktwice.train.dinov import config as segmenter


def train(resume, stop_at=None, kind=torch.optim.AdamW):
    torch.manual_seed(0)
    table, drawn = torch.nn.Embedding(4, 3, sparse=kind is torch.optim.SparseAdam), 0
    optimiser = kind(table.parameters(), 0.1)
    for rows in loop.Loop("table", table, [optimiser], steps=10, resume=resume).over(lambda: torch.randint(4, (2,))):
        if drawn == stop_at:
            raise KeyboardInterrupt
        optimiser.zero_grad()
        (table(rows) - torch.rand(3)).square().sum().backward()
        optimiser.step()
        drawn += 1
    return table.weight, drawn


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SparseAdam])
def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "SAVING_SHARE", float("inf"))
    resume = loop.ResumeState.beside(tmp_path / "out", "options", [])
    with pytest.raises(KeyboardInterrupt):
        train(resume, 6, kind)
    (resumed, drawn), (unbroken, _) = train(resume, kind=kind), train(None, kind=kind)
    assert drawn == 4
    assert torch.allclose(resumed, unbroken, atol=1e-6)
    assert train(loop.ResumeState.beside(tmp_path / "out", "other options", []), kind=kind)[1] == 10
    resume.clear()
    assert not any(tmp_path.iterdir())


def test_the_clock_ends_a_run():
    table = torch.nn.Embedding(1, 1)
    timed = loop.Loop("table", table, [], steps=10**9, minutes=1, agree=lambda seconds: 25 * (timed.step + 1))
    assert len(list(timed.over(list))) == 3


def test_no_preset_trains_by_the_clock():
    budgets = [*(preset.prompts for preset in classifier.PRESETS.values()), *segmenter.PRESETS.values()]
    assert [budget.minutes for budget in budgets] == [None] * 5


@pytest.mark.parametrize(
    ("given", "images", "steps"),
    [({}, 48, 30), ({}, 4800, 100), ({"epochs": 1}, 4800, 300), ({"minutes": 9}, 4800, 3000), ({"epochs": 0}, 48, 0)],
)
def test_only_the_default_budget_of_the_prompts_has_a_limit_on_steps(given, images, steps):
    assert classifier.PromptConfig(**given).steps(images) == steps


def test_one_cycle_gives_pytorchs_learning_rates():
    table = torch.nn.Embedding(1, 1)
    ours, theirs = (torch.optim.SGD(table.parameters(), 0.1) for _ in range(2))
    schedule = torch.optim.lr_scheduler.OneCycleLR(theirs, 0.1, total_steps=600, pct_start=0.08)
    for _ in loop.Loop("table", table, [ours], steps=600, schedule=loop.one_cycle(600)):
        assert ours.param_groups[0]["lr"] == pytest.approx(theirs.param_groups[0]["lr"], rel=1e-9)
        theirs.step()
        schedule.step()
