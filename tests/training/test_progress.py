import contextlib
import logging
import os
import pty
import re
import termios
import threading

import pytest

from containers.training import progress
from containers.training.progress import FitProgress
from tests.training.support import X, Y, fresh, trainer_of

ERASE = "\r\x1b[K"


@pytest.fixture
def fit():
    with trainer_of(fresh()) as trainer:
        yield lambda **settings: trainer.fit((X, Y), epochs=2, validation=(X, Y), **settings)


@pytest.fixture
def epoch(monkeypatch):
    """Runs an epoch whose steps each have 100 rows and take exactly `seconds`."""
    now = [0.0]
    monkeypatch.setattr(progress, "perf_counter", lambda: now[0])

    def run(shown, steps, seconds, rows=None, batches=None, after_step=lambda: None):
        with shown.epoch("epoch 1/2", rows, batches):
            for _ in range(steps):
                now[0] += seconds
                shown.advance(100, 0.5)
                after_step()
        shown.summarize({"[red]x[/]": 0.25})

    return run


@pytest.fixture
def on_terminal(monkeypatch):
    """Calls a function with both standard streams on a pseudo-terminal, and returns what that received."""
    monkeypatch.setenv("TERM", "xterm")

    def run(function, columns=100):
        screen, device = pty.openpty()
        termios.tcsetwinsize(device, (24, columns))
        with (
            open(device, "w") as out,
            open(os.dup(device), "w") as err,
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            function()
        received = b""
        with open(screen, "rb", 0) as reader, contextlib.suppress(OSError):  # how a terminal reports its end
            while chunk := reader.read(4096):
                received += chunk
        return received.decode()

    return run


def left_on_screen(received):
    return [line.rpartition(ERASE)[2] for line in received.split("\r\n")]


def bars(received):
    return [text for text in received.split(ERASE)[1:] if text and "\n" not in text]


def test_a_log_gets_one_plain_line_per_epoch(fit, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    history = fit()
    out, err = capsys.readouterr()
    assert out == ""
    for epoch, (line, loss, held_out) in enumerate(zip(err.splitlines(), *history.values(), strict=True), 1):
        assert re.fullmatch(rf"epoch {epoch}/2  loss {loss:.4f}  val_loss {held_out:.4f}  [\d,.]+ samples/s", line)


def test_it_can_be_silenced(fit, epoch, capsys, on_terminal):
    fit(progress=False)
    assert capsys.readouterr() == ("", "")
    assert on_terminal(lambda: epoch(FitProgress(False), 3, 60)) == ""


@pytest.mark.parametrize("size", [{"rows": 800}, {"batches": 8}])
def test_a_log_gets_a_line_every_30_seconds(epoch, capsys, size):
    epoch(FitProgress(True), 8, 10, **size)
    assert capsys.readouterr().err == (
        "epoch 1/2   37%  loss 0.5000  10 samples/s  0:50 left\n"
        "epoch 1/2   75%  loss 0.5000  10 samples/s  0:20 left\n"
        "epoch 1/2  [red]x[/] 0.2500  10 samples/s\n"
    )


def test_an_epoch_of_unknown_size_is_measured_by_the_one_before(epoch, capsys):
    shown = FitProgress(True)
    epoch(shown, 2, 4000)
    epoch(shown, 3, 4000)
    assert [line for line in capsys.readouterr().err.splitlines() if "loss" in line] == [
        "epoch 1/2  100 samples  loss 0.5000  0.025 samples/s",
        "epoch 1/2  200 samples  loss 0.5000  0.025 samples/s",
        "epoch 1/2   50%  loss 0.5000  0.025 samples/s  1:06:40 left",
        "epoch 1/2  100%  loss 0.5000  0.025 samples/s  0:00 left",
        "epoch 1/2  300 samples  loss 0.5000  0.025 samples/s",
    ]


def test_a_terminal_gets_a_bar_four_times_a_second_without_a_thread(epoch, on_terminal):
    before, during = set(threading.enumerate()), set()
    received = on_terminal(
        lambda: epoch(FitProgress(True), 64, 1 / 64, 6400, after_step=lambda: during.update(threading.enumerate()))
    )
    assert len(bars(received)) == 4
    assert bars(received)[1] == "epoch 1/2  [============            ]  50%  loss 0.5000  6,400 samples/s  0:01 left"
    assert left_on_screen(received) == ["epoch 1/2  [red]x[/] 0.2500  6,400 samples/s", ""]
    assert during <= before


@pytest.mark.parametrize("columns", [20, 70])
def test_the_bar_fits_a_narrow_terminal(epoch, on_terminal, columns):
    received = on_terminal(lambda: epoch(FitProgress(True), 2, 1, 200), columns)
    assert [len(bar) for bar in bars(received)] == [columns - 1] * 2


def test_a_dumb_terminal_is_a_log(epoch, on_terminal, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    assert on_terminal(lambda: epoch(FitProgress(True), 2, 1)) == "epoch 1/2  [red]x[/] 0.2500  100 samples/s\r\n"


def test_prints_and_log_records_keep_their_own_lines(epoch, on_terminal):
    def run():
        logger = logging.Logger("run")
        logger.addHandler(logging.StreamHandler())
        writes = iter(
            [
                lambda: print("printed", 1),
                lambda: logger.warning("logged"),
                lambda: print("half", end=""),
                lambda: print(" a line"),
                lambda: print("unfinished", end=""),
            ]
        )
        epoch(FitProgress(True), 5, 1, 500, after_step=lambda: next(writes)())

    received = on_terminal(run)
    assert received.count(" left") == 4
    summary = "epoch 1/2  [red]x[/] 0.2500  100 samples/s"
    assert left_on_screen(received) == ["printed 1", "logged", "half a line", "unfinished", summary, ""]


def test_an_error_takes_the_bar_away(epoch, on_terminal):
    def run():
        with pytest.raises(ZeroDivisionError):
            epoch(FitProgress(True), 2, 1, 200, after_step=lambda: 1 / 0)

    received = on_terminal(run)
    assert len(bars(received)) == 1
    assert left_on_screen(received) == [""]
