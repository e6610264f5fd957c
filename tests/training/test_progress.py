import re

import pytest

from tests.training.support import X, Y, fresh, trainer_of


@pytest.fixture
def fit(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    with trainer_of(fresh()) as trainer:
        yield lambda **settings: trainer.fit((X, Y), epochs=2, validation=(X, Y), **settings)


def test_a_log_gets_one_plain_line_per_epoch(fit, capsys):
    history = fit()
    out, err = capsys.readouterr()
    assert out == ""
    for epoch, (line, loss, held_out) in enumerate(zip(err.splitlines(), *history.values(), strict=True), 1):
        assert re.fullmatch(rf"epoch {epoch}/2  loss {loss:.4f}  val_loss {held_out:.4f}  [\d,]+ samples/s", line)


def test_a_terminal_gets_a_bar(fit, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    fit()
    out, err = capsys.readouterr()
    assert out == ""
    assert "100%" in err


def test_it_can_be_silenced(fit, capsys):
    fit(progress=False)
    assert capsys.readouterr() == ("", "")
