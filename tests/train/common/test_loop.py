import pytest
import torch

from looktwice.train.common import loop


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
